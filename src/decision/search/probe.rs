//! Asking each list for one fingerprint: its filter first, then its table.

use std::sync::atomic::Ordering::Relaxed;

use super::{Doubt, Match, Search};
use crate::address::Fingerprint;
use crate::decision::counters::COUNTERS;
use crate::decision::list::List;
use crate::decision::rank::{Rank, RecipientRank, SenderRank};
use crate::decision::situation::Circumstance;
use crate::decision::trace::{Reason, Step};
use crate::entry::{Effect, Reach, Target};
use crate::index::{FetchError, Form, Lookup, Record};
use crate::wait::WouldBlock;

/// Something to look for in each list that has one of `forms`.
pub struct Probe<'a> {
    pub fingerprint: Fingerprint,
    pub forms: Form,
    pub rank: SenderRank,
    /// The reach that an entry must have.
    pub needed: Reach,
    /// Only this decides; a fingerprint merely says where to look.
    pub is_match: &'a dyn Fn(&Target) -> bool,
}

impl<'a> Search<'a, '_> {
    #[inline]
    pub(super) fn probe(&mut self, probe: &Probe) -> Result<(), WouldBlock> {
        for circumstance in self.situation.circumstances() {
            let lookup = Lookup::new(probe.fingerprint, circumstance.scope);
            for list in self.rulebook.candidates(&lookup) {
                if let Some(standing) = self.may_hold(list, probe.forms, circumstance, &lookup) {
                    self.confirm(probe, list, standing, circumstance, &lookup)?;
                }
            }
        }
        Ok(())
    }

    /// Reads what a filter has not ruled out. Kept apart, so that a miss runs through little code.
    #[inline(never)]
    fn confirm(
        &mut self,
        probe: &Probe,
        list: &'a List,
        standing: RecipientRank,
        circumstance: &Circumstance,
        lookup: &Lookup,
    ) -> Result<(), WouldBlock> {
        let rank = circumstance.rank(list, standing, probe.rank);
        for record in self.fetch(list, lookup, circumstance, rank, probe.is_match)? {
            match out_of_reach(&record.entry.target, probe.needed) {
                None => self.add(list, rank, record),
                Some(reason) => {
                    self.note(|| Step::SetAside { citation: list.cite(&record), reason })
                }
            }
        }
        Ok(())
    }

    /// The list's standing with the recipient, if it is worth reading.
    #[inline]
    pub(super) fn may_hold(
        &self,
        list: &List,
        forms: Form,
        circumstance: &Circumstance,
        lookup: &Lookup,
    ) -> Option<RecipientRank> {
        let contents = list.table.contents();
        let has_shape =
            circumstance.conditions.is_empty() || contents.shapes.contains(&circumstance.shape);
        let may_hold = contents.forms.meets(forms) && has_shape && list.table.may_hold(lookup);
        may_hold.then(|| self.situation.standing_of(list))?
    }

    pub(super) fn fetch(
        &mut self,
        list: &'a List,
        lookup: &Lookup,
        circumstance: &Circumstance,
        rank: Rank,
        is_match: &dyn Fn(&Target) -> bool,
    ) -> Result<Vec<Record<'static>>, WouldBlock> {
        let mut records = Vec::new();
        let fetched = list.table.fetch(lookup.slot, self.wait, &mut |record| {
            if record.entry.conditions == circumstance.conditions && is_match(&record.entry.target)
            {
                records.push(record.into_owned());
            }
        });
        match fetched {
            Ok(()) if records.is_empty() => {
                COUNTERS.own().false_hits.fetch_add(1, Relaxed);
                self.note(|| Step::FalseHit { list: list.rules.name.clone() });
            }
            Ok(()) => {}
            Err(FetchError::WouldBlock) => {
                COUNTERS.own().slow_reads.fetch_add(1, Relaxed);
                return Err(WouldBlock);
            }
            Err(FetchError::Failed(cause)) => {
                records.clear();
                self.doubt(list, rank, cause);
            }
        }
        COUNTERS.own().reads.fetch_add(1, Relaxed);
        Ok(records)
    }

    pub(super) fn doubt(&mut self, list: &'a List, rank: Rank, cause: String) {
        COUNTERS.own().failed_reads.fetch_add(1, Relaxed);
        self.note(|| Step::ReadFailed { list: list.rules.name.clone(), cause: cause.clone() });
        self.found.doubts.push(Doubt { list, rank, cause });
    }

    pub(super) fn add(&mut self, list: &'a List, rank: Rank, record: Record<'static>) {
        let effect = &record.entry.effect;
        if list.covers(self.origin, effect, &self.rulebook.site) {
            let role = list.role_of(effect);
            self.note(|| Step::Match { citation: list.cite(&record), role });
            self.found.matches.push(Match { list, rank, role, record });
        } else {
            let is_access_line =
                matches!(effect, Effect::Access(..)) && list.rules.headers.is_none();
            let reason =
                if is_access_line { Reason::EnvelopeOnly } else { Reason::HeaderNotChecked };
            self.note(|| Step::SetAside { citation: list.cite(&record), reason });
        }
    }
}

fn out_of_reach(target: &Target, needed: Reach) -> Option<Reason> {
    let (Target::Key(_, reach) | Target::Hash(_, reach)) = target else { return None };
    match (reach, needed) {
        (Reach::Itself, Reach::Subdomains) => Some(Reason::DomainAlone),
        (Reach::Subdomains, Reach::Itself) => Some(Reason::SubdomainsAlone),
        _ => None,
    }
}
