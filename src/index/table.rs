//! The one interface through which entries are looked up, wherever they are kept.

use std::collections::HashSet;
use std::sync::Arc;

use super::{Contents, Lookup, Record, ScopeKey};
use crate::address::{Fingerprint, Key};
use crate::wait::Wait;

#[derive(Debug)]
pub enum FetchError {
    /// Only with [`Wait::Never`]: ask again where waiting does no harm.
    WouldBlock,
    Failed(String),
}

/// An unchanging set of records. [`Lookup::of`] says under which slot each is filed.
pub trait Table: Send + Sync {
    fn contents(&self) -> &Contents;

    /// Whether it lacks allow entries for now, so that blocks have to be deferred.
    fn is_awaited(&self) -> bool {
        false
    }

    /// False only if nothing is filed there.
    fn may_hold(&self, lookup: &Lookup) -> bool;

    /// False only if no record that has a slot has these conditions.
    fn may_hold_scope(&self, _scope: &ScopeKey) -> bool {
        true
    }

    /// Whether some entry has just this `recipient=`, for which [`Key::has_other_delimiter`] holds.
    fn names_recipient(&self, _mailbox: &Key, _wait: Wait) -> Result<bool, FetchError> {
        Ok(false)
    }

    /// Starts to fetch the memory that [`Self::may_hold`] will read.
    fn prefetch(&self, _lookup: &Lookup) {}

    /// Starts to read from the disk what [`Self::fetch`] will need.
    fn read_ahead(&self, _slot: Fingerprint) {}

    /// Shows every record filed under the slot, and perhaps others.
    fn fetch(
        &self,
        slot: Fingerprint,
        wait: Wait,
        visit: &mut dyn FnMut(Record),
    ) -> Result<(), FetchError>;

    /// The records that have no slot: patterns without a recipient.
    fn patterns(&self) -> &[Record<'static>];

    /// The name of [`Record::source`].
    fn source_name(&self, source: u32) -> Arc<str>;

    /// Whether the records of this source outrank as those of a final list do.
    fn is_final(&self, _source: u32) -> bool {
        false
    }

    /// The records that have conditions and one of these [`Lookup::value`]s. Nothing if there may
    /// be some, but too many others to find them quickly.
    fn entries_with_conditions(
        &self,
        _values: &HashSet<Fingerprint>,
    ) -> Option<Vec<(Fingerprint, Record<'static>)>> {
        Some(Vec::new())
    }

    /// Every slot in use, if the table is small enough to stand behind a shared filter.
    fn slots(&self) -> Option<Vec<u64>> {
        None
    }
}
