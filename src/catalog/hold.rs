//! Holding back a source that has lost so much that it was probably cut short or unmounted.

use std::fmt;
use std::sync::Arc;

use crate::config::ListSettings;
use crate::explain::shell_word;

/// A list up to this size may lose any share of its entries in an ordinary edit.
const MOST_ENTRIES_OF_SMALL_LIST: u64 = 1000;

/// A new version of a list, compared with the one that serves.
#[derive(Clone, Debug)]
pub struct Size {
    pub before: u64,
    pub after: u64,
    /// The name of a file or directory that had content and now has none.
    pub emptied: Option<String>,
}

/// What the administrator has agreed to.
#[derive(Clone, Debug, Default)]
pub enum Accepted {
    #[default]
    Nothing,
    /// A version about as large as the one that was held back.
    Like(Size),
    Anything,
}

#[derive(Clone, Debug)]
pub struct HeldBack {
    list: Arc<str>,
    pub size: Size,
}

impl Accepted {
    pub fn admit(&self, list: &ListSettings, size: Size) -> Result<(), HeldBack> {
        let is_under_half_of = |entries: u64| size.after < entries.div_ceil(2);
        let is_emptied = size.emptied.is_some() && size.before > 0;
        let has_halved = match size.before > MOST_ENTRIES_OF_SMALL_LIST {
            true => size.after <= size.before / 2,
            // Nobody here has edited a feed, however small it is.
            false => list.source.feed().is_some() && is_under_half_of(size.before),
        };
        let is_accepted = match self {
            Self::Nothing => false,
            Self::Like(held) => {
                !is_under_half_of(held.after) && (!is_emptied || held.emptied.is_some())
            }
            Self::Anything => true,
        };
        match (is_emptied || has_halved) && !is_accepted {
            true => Err(HeldBack { list: list.rules.name.clone(), size }),
            false => Ok(()),
        }
    }
}

impl fmt::Display for HeldBack {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Size { before, after, emptied } = &self.size;
        match emptied {
            Some(name) => write!(f, "{name} is now empty, as if half saved or not mounted")?,
            None => write!(f, "the list shrank from {before} to {after} entries")?,
        }
        let is_plain = self.list.chars().all(|c| c.is_alphanumeric() || "-_.:".contains(c));
        let name = if is_plain { self.list.to_string() } else { shell_word(&self.list) };
        write!(f, "; if that is meant, run `bloomgate accept-shrink {name}`")
    }
}

impl std::error::Error for HeldBack {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Source;
    use crate::engine::{ListKind, ListRules};

    fn list() -> ListSettings {
        let (rules, source) = (ListRules::new("list", ListKind::Block), Source::Local("f".into()));
        ListSettings { rules, source, compile: Default::default() }
    }

    fn size(before: u64, after: u64, is_emptied: bool) -> Size {
        Size { before, after, emptied: is_emptied.then(|| "file".into()) }
    }

    #[test]
    fn only_an_emptied_source_or_a_large_one_that_halves_is_held_back() {
        let passes = |size| Accepted::Nothing.admit(&list(), size).is_ok();
        assert!(passes(size(1000, 0, false)) && passes(size(1001, 501, false)));
        assert!(passes(size(0, 0, true)));
        assert!(!passes(size(1001, 500, false)) && !passes(size(2000, 1000, false)));
        assert!(!passes(size(1, 0, true)));
    }

    #[test]
    fn agreeing_to_one_shrink_is_no_licence_for_a_worse_one() {
        let passes = |now| Accepted::Like(size(9000, 800, false)).admit(&list(), now).is_ok();
        assert!(passes(size(9000, 800, false)) && passes(size(9000, 790, false)));
        assert!(!passes(size(9000, 3, false)) && !passes(size(9000, 800, true)));
    }
}
