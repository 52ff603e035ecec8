//! What SPF and DKIM have shown about a mail so far.

use std::fmt;

/// A mail starts with nothing checked, and gains what its decisions ask for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Proof {
    /// For [`Mail::spf_domain`](super::Mail::spf_domain).
    pub spf: Check,
    pub signatures: Signatures,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Signatures {
    /// Nobody will show us the message.
    #[default]
    Unseen,
    /// The mail server will ask again, with the message.
    Later,
    Seen(Vec<Signature>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    /// Its `d=`, canonical. Empty if the signature cannot be read.
    pub domain: String,
    pub check: Check,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Check {
    /// It is made when a decision asks for it.
    #[default]
    Unchecked,
    /// It needs the body, and that is not at hand.
    Unavailable,
    Pass,
    Fail(String),
    /// Another try may give an answer.
    Error(String),
}

impl Signatures {
    pub fn seen(&self) -> &[Signature] {
        if let Self::Seen(all) = self { all } else { &[] }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unchecked => f.write_str("not checked, since it cannot change the verdict"),
            Self::Unavailable => f.write_str("not checked, for want of the body"),
            Self::Pass => f.write_str("pass"),
            Self::Fail(cause) => write!(f, "no proof: {cause}"),
            Self::Error(cause) => write!(f, "no answer: {cause}"),
        }
    }
}
