//! Crashes, damage and failing disks. With `LONG_TRIALS` set, each runs at the length that
//! `README.md` states.

mod crashes;
mod damage;
mod delta;
mod faults;
mod history;
mod layers;
mod live;
mod soak;
mod stored;

use crate::support::Site;
use crate::support::policy::Policy;

fn is_long() -> bool {
    std::env::var_os("LONG_TRIALS").is_some()
}

fn rounds(quick: u64, long: u64) -> u64 {
    if is_long() { long } else { quick }
}

/// A list of which every line tells its edition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Edition(u64);

impl Edition {
    const ENTRIES: u64 = 3000;
    /// Listed in every edition.
    const CONSTANT: &str = "always@listed.example";

    fn sender(self, number: u64) -> String {
        format!("user{number}@edition{:09}.example", self.0)
    }

    fn text(self) -> String {
        (0..Self::ENTRIES).map(|number| self.sender(number) + "\n").collect::<String>()
            + Self::CONSTANT
    }

    fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// Fails if only a part of it is served.
    fn is_served(self, mut blocks: impl FnMut(&str) -> bool) -> bool {
        let answers: Vec<_> = (0..Self::ENTRIES)
            .rev()
            .step_by(97)
            .map(|number| blocks(&self.sender(number)))
            .collect();
        assert!(
            blocks(Self::CONSTANT) && answers.iter().all(|answer| *answer == answers[0]),
            "{self:?} is served in part"
        );
        answers[0]
    }

    /// This edition or the next; fails if it is neither or both.
    fn or_next(self, policy: &mut Policy) -> Self {
        let [old, new] =
            [self, self.next()].map(|one| one.is_served(|sender| policy.blocks(sender)));
        assert_ne!(old, new, "not one of {self:?} and the next");
        if old { self } else { self.next() }
    }
}

/// Files that a cut-off run has left half written.
fn drafts(site: &Site) -> Vec<String> {
    let all = walkdir::WalkDir::new(site.path("")).into_iter().flatten();
    all.map(|entry| entry.file_name().to_string_lossy().into_owned())
        .filter(|name| name.starts_with('.') && name.len() > 10)
        .collect()
}
