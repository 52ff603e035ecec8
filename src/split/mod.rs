//! Keeping recipients who fare differently in separate SMTP transactions, since a message gets one
//! reply. `docs/verdicts.md` has the rules.
//!
//! A difference that shows at RCPT is settled there, by [`Splitter`]. One that shows after DATA is
//! noted in the [`SplitMemory`] and the message is deferred, so that it shows at RCPT on the retry.

mod fleet;
mod memory;

use std::fmt;
use std::str::FromStr;

use crate::engine::Treatment;

pub use memory::{NotSplit, Remembered, SplitMemory};

/// The most 452s on one SMTP connection. Postfix counts each as an error, and hangs up at twenty.
pub const MAX_POSTPONED: usize = 9;

/// Decides, for one SMTP connection, which recipients may share a transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Splitter {
    /// The treatment of the recipients that the current transaction has taken.
    pub taken: Option<Treatment>,
    /// How many recipients were told to come again.
    postponed: usize,
}

/// Whether a recipient joins the current transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Taken,
    /// To be answered with 452.
    Postponed,
    /// Accepted though its verdict differs, because the connection has reached its limit of 452s.
    TakenThoughDifferent,
}

impl Splitter {
    /// Whether the connection has no 452 left because other transactions used some. `own` is how
    /// many the current one has used.
    pub fn is_exhausted_by_others(&self, own: usize) -> bool {
        self.postponed == MAX_POSTPONED && own < MAX_POSTPONED
    }

    /// Takes or postpones a recipient. A recipient who `yields` is not taken as the first of a transaction.
    #[inline]
    pub fn admit(&mut self, treatment: Treatment, yields: bool) -> Admission {
        if self.taken.map_or(yields, |taken| taken != treatment) && self.postponed < MAX_POSTPONED {
            self.postponed += 1;
            return Admission::Postponed;
        }
        match *self.taken.get_or_insert(treatment) == treatment {
            true => Admission::Taken,
            false => Admission::TakenThoughDifferent,
        }
    }
}

/// The text that a mail server keeps for us between two policy requests.
impl fmt::Display for Splitter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.postponed)?;
        self.taken.map_or(Ok(()), |Treatment(taken)| write!(f, ".{taken}"))
    }
}

impl FromStr for Splitter {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (postponed, taken) = text.split_once('.').map_or((text, None), |(a, b)| (a, Some(b)));
        Ok(Self {
            postponed: postponed.parse()?,
            taken: taken.map(str::parse).transpose()?.map(Treatment),
        })
    }
}

/// The treatment whose recipients go first on the retry: those who get the mail, if the others are
/// few enough to be postponed. Returns `None` if no order would do.
fn first_turn(treatments: impl Iterator<Item = Treatment>) -> Option<Treatment> {
    let mut all: Vec<_> = treatments.collect();
    all.sort_unstable();
    let groups = all.chunk_by(|one, other| one == other);
    let possible = groups.filter(|group| all.len() - group.len() <= MAX_POSTPONED);
    possible.max_by_key(|group| (group[0].gets_mail(), group.len())).map(|group| group[0])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::action::Action;

    const REJECT: Treatment = Treatment::of_action(Action::Reject);

    #[test]
    fn those_who_get_the_mail_go_first_unless_too_many_would_wait() {
        let first = |delivered, rejected| {
            first_turn(
                [[Treatment::DELIVER].repeat(delivered), [REJECT].repeat(rejected)]
                    .concat()
                    .into_iter(),
            )
        };
        assert_eq!(
            [first(1, 9), first(1, 10), first(10, 10)],
            [Some(Treatment::DELIVER), Some(REJECT), None]
        );
    }

    #[test]
    fn a_connection_gets_nine_postponements_and_its_state_reads_back() {
        let mut splitter = Splitter::default();
        assert_eq!(splitter.admit(REJECT, true), Admission::Postponed);
        assert_eq!(splitter.to_string().parse(), Ok(splitter));
        assert_eq!(splitter.admit(Treatment::DELIVER, false), Admission::Taken);
        assert_eq!([(); 8].map(|()| splitter.admit(REJECT, false)), [Admission::Postponed; 8]);
        assert_eq!(splitter.admit(REJECT, false), Admission::TakenThoughDifferent);
        assert_eq!(splitter.to_string().parse(), Ok(splitter));
    }
}
