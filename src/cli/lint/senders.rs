//! Making up senders that an entry matches.

use std::borrow::Cow;

use crate::address::{Key, KeyKind};
use crate::entry::{Pattern, Reach, Target};

/// The two have nothing in common, so that a pattern which matches one by chance is not taken to
/// match all.
pub const FILLERS: [Filler; 2] = [
    Filler { word: "q", domain: "q.qq", end: End::First },
    Filler { word: "lint-probe-7", domain: "any.lint-probe.invalid", end: End::Last },
];

/// What stands for "anything" in a question.
pub struct Filler {
    word: &'static str,
    domain: &'static str,
    end: End,
}

enum End {
    First,
    Last,
}

impl Filler {
    /// One end of a range of clients or recipients.
    pub fn choose<T>(&self, first: T, last: T) -> T {
        match self.end {
            End::First => first,
            End::Last => last,
        }
    }

    pub fn anyone(&self) -> String {
        [self.word, "@", self.domain].concat()
    }

    pub fn mailbox_in<'a>(&self, key: &'a Key) -> Cow<'a, str> {
        key.example(self.word, self.domain)
    }

    /// Senders that the target matches. None can be made up for a hash or a regex.
    pub fn senders<'a>(&'a self, target: &'a Target) -> impl Iterator<Item = Cow<'a, str>> {
        let word = self.word;
        let (plain, parent) = match target {
            Target::Key(key, reach) if key.kind() == KeyKind::Domain => (
                (*reach != Reach::Subdomains).then(|| self.mailbox_in(key)),
                (*reach != Reach::Itself).then_some(key),
            ),
            Target::Key(key, _) => (Some(self.mailbox_in(key)), None),
            Target::Pattern(Pattern::Glob(glob)) if glob.contains('@') => {
                (Some(glob.replace('*', word).replace('?', &word[..1]).into()), None)
            }
            Target::Anyone => (Some(self.anyone().into()), None),
            Target::Pattern(_) | Target::Hash(..) | Target::Network(_) => (None, None),
        };
        let below = move |key: &Key| [word, "@", word, ".", key.as_str()].concat().into();
        plain.into_iter().chain(parent.into_iter().map(below))
    }
}
