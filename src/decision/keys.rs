//! The keys under which an address is looked up.

use super::rank::SenderRank;
use crate::address::{Address, Digest, Key};
use crate::entry::Reach;
use crate::index::Form;

pub struct RankedKey<'a> {
    pub key: Key<'a>,
    pub form: Form,
    pub rank: SenderRank,
    /// The reach that an entry for this key must have.
    pub needed: Reach,
}

/// The keys of an address, and the SHA-256 of each.
pub type Hashed<'a> = (&'a [RankedKey<'a>], &'a [Digest]);

/// Shows each key that has one of these forms, most specific first.
#[inline]
pub fn for_each_key<'a, E>(
    address: &'a Address,
    forms: Form,
    mut visit: impl FnMut(RankedKey<'a>) -> Result<(), E>,
) -> Result<(), E> {
    let mut offer = |key: Key<'a>, rank, needed| match Form::of(&key) {
        form if forms.meets(form) => visit(RankedKey { key, form, rank, needed }),
        _ => Ok(()),
    };
    if address.is_null() {
        return offer(Key::NULL, SenderRank::Mailbox { tags: 0 }, Reach::Itself);
    }
    if forms.meets(Form::MAILBOX) {
        let mailboxes = address.mailboxes();
        for (tags, key) in (0..mailboxes.len()).rev().zip(mailboxes) {
            offer(key, SenderRank::Mailbox { tags }, Reach::Itself)?;
        }
    }
    if forms.meets(Form::DOMAIN) {
        for key in address.domains() {
            let length = key.as_str().len();
            let reach =
                if length == address.domain().len() { Reach::Itself } else { Reach::Subdomains };
            offer(key, SenderRank::Domain { length }, reach)?;
        }
    }
    if forms.meets(Form::LOCAL_PART) {
        for key in address.local_parts() {
            let length = key.as_str().len();
            offer(key, SenderRank::LocalPart { length }, Reach::Itself)?;
        }
    }
    Ok(())
}
