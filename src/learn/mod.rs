//! Learning entries from reported mail. `docs/learning.md` describes it.
//!
//! `input` turns messages into [`Report`]s. `context` reads from a mail's header how it travelled,
//! and `candidate` ranks the entries that would stop it, each with any [`Objection`]; `explain`
//! suggests from the same ranking. `lesson` weighs them against good mail, stores the rest, and
//! returns an [`Outcome`].

mod candidate;
mod context;
mod input;
mod lesson;
mod outcome;
mod shared;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use candidate::{Candidate, candidates, parse, reads_back};
pub use context::{Context, is_report};
pub use input::{Choice, Report};
pub use lesson::{Class, Lesson, Site};
pub use outcome::Outcome;
pub use shared::objection as objection_to_host;

/// Why an entry is not learned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Objection {
    GoodMail,
    NoGoodMailYet,
    Own,
    Recipient,
    Reporter,
    Provider,
    BulkMailer,
    SharedHost,
    WellKnown,
    Institution,
    MailingList,
    Relay,
    Forged,
    Unconfirmed,
    ReportedOnce,
    ManyLinks,
    Quoted,
}

/// Prints a clause that can follow "because".
impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::GoodMail => "good mail has shown it",
            Self::NoGoodMailYet => "only single addresses are learned until some good mail is",
            Self::Own => "it is the site's own",
            Self::Recipient => "the mail was addressed to it",
            Self::Reporter => "it belongs to whoever passed the mail on",
            Self::Provider => "all users of a mail provider share it",
            Self::BulkMailer => "all customers of a bulk mailer share it",
            Self::SharedHost => "it is a link shortener or a host with many users",
            Self::WellKnown => "it is a well-known name, which spam only borrows",
            Self::Institution => "it belongs to a government or a university",
            Self::MailingList => "it belongs to a mailing list",
            Self::Relay => "it is a relay or forwarder, which carries others' mail too",
            Self::Forged => "the sender is forged, as the mail's SPF or DMARC result shows",
            Self::Unconfirmed => "nothing shows that the mail really came from there",
            Self::ReportedOnce => "it may be forged, and no other address there has been reported",
            Self::ManyLinks => "the mail links to many sites, and some may be innocent",
            Self::Quoted => "a forward mixes the spam with what may be somebody else's",
        })
    }
}
