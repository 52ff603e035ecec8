//! The kinds of entry that a table holds, so that needless probes and mail events are skipped.

use std::collections::BTreeSet;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::action::Action;
use crate::address::{HashKind, Key, KeyKind};
use crate::entry::{Conditions, Effect, Entry, Target};

/// A set of forms of target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Form(u32);

impl Form {
    pub const MAILBOX: Self = Self(1);
    pub const LOCAL_PART: Self = Self(1 << 1);
    pub const NULL: Self = Self(1 << 2);
    pub const ANYONE: Self = Self(1 << 3);
    pub const RECIPIENT_PATTERN: Self = Self(1 << 4);
    pub const SHA1_HASH: Self = Self(1 << 5);
    /// Fingerprints and whole SHA-256 hashes.
    pub const SHA256_HASH: Self = Self(1 << 6);
    /// One bit for each number of labels, and the last for sixteen or more.
    pub const DOMAIN: Self = Self(0xffff << 16);
    pub const HASHES: Self = Self::SHA1_HASH.with(Self::SHA256_HASH);
    pub const KEYS: Self = Self::MAILBOX.with(Self::LOCAL_PART).with(Self::NULL).with(Self::DOMAIN);

    #[inline]
    pub fn of(key: &Key) -> Self {
        match key.kind() {
            KeyKind::Mailbox => Self::MAILBOX,
            KeyKind::LocalPart => Self::LOCAL_PART,
            KeyKind::Null => Self::NULL,
            KeyKind::Domain => Self(1 << (15 + key.labels().min(16))),
        }
    }

    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn among(self, others: Self) -> Self {
        Self(self.0 & others.0)
    }

    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RecipientShape {
    Domain,
    Mailbox,
}

/// An address family with a prefix length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ClientShape {
    V4(u8),
    V6(u8),
}

/// A combination of attributes. The cost of a look-up grows with these, not with their values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shape {
    pub recipient: Option<RecipientShape>,
    pub client: Option<ClientShape>,
    pub helo: bool,
}

impl Shape {
    pub fn of(conditions: &Conditions) -> Self {
        Self {
            recipient: conditions.recipient.as_ref().map(|key| match key.kind() {
                KeyKind::Domain => RecipientShape::Domain,
                _ => RecipientShape::Mailbox,
            }),
            client: conditions.client.map(|network| match network {
                IpNet::V4(network) => ClientShape::V4(network.prefix_len()),
                IpNet::V6(network) => ClientShape::V6(network.prefix_len()),
            }),
            helo: conditions.helo.is_some(),
        }
    }
}

/// May name more than a table holds, never less.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contents {
    pub forms: Form,
    /// Of the entries that have conditions.
    pub shapes: BTreeSet<Shape>,
    /// Some entry takes its effect from the kind of its list.
    pub has_listed: bool,
    /// Some entry blocks with its list's action in any kind of list.
    pub has_block: bool,
    /// One of those two has a recipient.
    pub has_listed_for_recipient: bool,
    /// The actions that entries name themselves.
    pub actions: BTreeSet<Action>,
}

impl Contents {
    /// The forms of key that could match. A hash may stand for any.
    #[inline]
    pub fn key_forms(&self) -> Form {
        if self.forms.meets(Form::HASHES) { Form::KEYS } else { self.forms }
    }

    #[inline]
    pub fn note(&mut self, entry: &Entry) {
        let has_recipient = entry.conditions.recipient.is_some();
        self.forms = self.forms.with(match &entry.target {
            Target::Key(key, _) => Form::of(key),
            Target::Hash(digest, _) if digest.kind() == HashKind::Sha1 => Form::SHA1_HASH,
            Target::Hash(..) => Form::SHA256_HASH,
            Target::Pattern(_) if has_recipient => Form::RECIPIENT_PATTERN,
            Target::Pattern(_) | Target::Network(_) => Form::default(),
            Target::Anyone => Form::ANYONE,
        });
        if !entry.conditions.is_empty() {
            self.shapes.insert(Shape::of(&entry.conditions));
        }
        match entry.effect {
            Effect::Listed => self.has_listed = true,
            Effect::Block => self.has_block = true,
            Effect::Access(action, _) => _ = self.actions.insert(action),
            Effect::Allow | Effect::Stop => {}
        }
        self.has_listed_for_recipient |=
            has_recipient && matches!(entry.effect, Effect::Listed | Effect::Block);
    }

    pub fn merge(&mut self, other: &Self) {
        self.forms = self.forms.with(other.forms);
        self.shapes.extend(&other.shapes);
        self.has_listed |= other.has_listed;
        self.has_block |= other.has_block;
        self.has_listed_for_recipient |= other.has_listed_for_recipient;
        self.actions.extend(&other.actions);
    }
}
