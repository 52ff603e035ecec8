//! Telling, without a read, that an entry is the only one to match a sender.
//!
//! This must ask about all that [`Search::sender`] looks for. `tests/it/verdicts/others.rs` holds
//! the two together.

use std::sync::Arc;

use super::Search;
use crate::address::{Address, Fingerprint, HashKind, Key};
use crate::decision::Query;
use crate::decision::keys::for_each_key;
use crate::decision::list::List;
use crate::decision::rulebook::Rulebook;
use crate::decision::situation::Situation;
use crate::entry::Conditions;
use crate::index::{Form, Lookup};
use crate::wait::Wait;

/// The place in which a list files the entries for one key under the same conditions.
pub struct Slot<'a> {
    pub list: &'a List,
    pub key: &'a Key<'a>,
    pub conditions: &'a Conditions<'a>,
}

impl Rulebook {
    /// False only if no entry outside `own` matches any sender of the query.
    pub fn may_match_beyond(&self, own: &Slot, query: &Query) -> bool {
        let situation = &Situation::new(query, &self.contents.shapes);
        query.senders.iter().any(|sender| {
            let search = self.search(situation, &sender.origin, Wait::Never);
            sender.address.unwrapped().is_some() || search.may_match_beyond(own, &sender.address)
        })
    }
}

impl Search<'_, '_> {
    fn may_match_beyond(&self, own: &Slot, address: &Address) -> bool {
        let contents = &self.rulebook.contents;
        let under_keys = for_each_key(address, contents.key_forms(), |one| {
            let (key, forms) = (&one.key, one.form.with(Form::SHA256_HASH));
            let sha1 = || key.digest(HashKind::Sha1).fingerprint();
            let is_found =
                self.may_find(forms, || key.fingerprint(), (key == own.key).then_some(own))
                    || self.may_find(Form::SHA1_HASH, sha1, None);
            if is_found { Err(()) } else { Ok(()) }
        });
        under_keys.is_err()
            || self.may_find(Form::ANYONE, || Lookup::ANYONE, None)
            || self.may_find(Form::RECIPIENT_PATTERN, || Lookup::PATTERNS, None)
            || (self.rulebook.with_patterns.iter())
                .any(|list| !list.patterns.matching(address).is_empty())
    }

    /// Hashes only if some list could hold the key outside `except`.
    #[inline]
    fn may_find(&self, forms: Form, hash: impl Fn() -> Fingerprint, except: Option<&Slot>) -> bool {
        if !self.rulebook.contents.forms.meets(forms) {
            return false;
        }
        let mut fingerprint = None;
        self.situation.circumstances().any(|circumstance| {
            let own = except.filter(|own| *own.conditions == circumstance.conditions);
            let is_other =
                |list: &&List| own.is_none_or(|own| !Arc::ptr_eq(&own.list.rules, &list.rules));
            let mut others = self.rulebook.lists.iter().filter(is_other);
            if !others.any(|list| list.table.contents().forms.meets(forms)) {
                return false;
            }
            let lookup = Lookup::new(*fingerprint.get_or_insert_with(&hash), circumstance.scope);
            let mut candidates = self.rulebook.candidates(&lookup).iter().filter(is_other);
            candidates.any(|list| self.may_hold(list, forms, circumstance, &lookup).is_some())
        })
    }
}
