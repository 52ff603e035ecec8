//! Which of two matching entries is the more specific. Every order here is the derived one:
//! earlier fields weigh more, and later variants are higher.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub is_final: bool,
    pub recipient: RecipientRank,
    pub sender: SenderRank,
    pub conditions: u8,
    pub network_prefix: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RecipientRank {
    Any,
    Domain,
    Mailbox { tags: usize },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SenderRank {
    Anyone,
    BlockPattern,
    LocalPart { length: usize },
    Domain { length: usize },
    AllowPattern,
    Mailbox { tags: usize },
}
