//! The actions of Postfix's access(5), in which policy, socketmap and tcp_table answer.

use std::fmt;

use crate::verdict::SmtpReply;

/// An action for the mail server. Every text must be one printable line. There is no `OK`, which
/// would skip the mail server's other checks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    Refuse(SmtpReply),
    Discard(String),
    /// Discards as well, but Postfix goes on asking about the recipients that follow.
    FilterToDiscard,
    Hold(String),
    Prepend {
        name: String,
        value: String,
    },
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Refuse(reply) => reply.fmt(f),
            Self::Discard(text) => write!(f, "DISCARD {text}"),
            Self::FilterToDiscard => f.write_str("FILTER discard:blocked"),
            Self::Hold(text) => write!(f, "HOLD {text}"),
            Self::Prepend { name, value } => write!(f, "PREPEND {name}: {value}"),
        }
    }
}

/// The result of a table look-up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lookup {
    Found(Access),
    NotFound,
    /// The mail server is to try again later.
    Failed(String),
}
