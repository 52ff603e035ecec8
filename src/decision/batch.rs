//! Many senders at once. The keys of several are hashed before any is probed, so that their waits
//! for memory and for the disk overlap.

use std::convert::Infallible;

use super::keys::for_each_key;
use super::rulebook::Rulebook;
use super::situation::Situation;
use super::weigh::Weighed;
use super::{Query, Sender};
use crate::address::{Digest, Sha256Batch};
use crate::index::Lookup;
use crate::verdict::Decision;
use crate::wait::Wait;

/// Enough to keep a disk busy, and few enough to stay in the processor's cache.
const GROUP: usize = 256;
const PROBING_HITS: usize = 4;

impl Rulebook {
    /// Shows, in order, what [`Self::decide`] gives for each of the query's senders alone, with
    /// its position. Waits for the disk.
    pub fn decide_each(&self, query: &Query, mut each: impl FnMut(usize, Decision)) {
        let situation = &Situation::new(query, &self.contents.shapes);
        let (mut keys, mut batch, mut hashes) = (Vec::new(), Sha256Batch::default(), Vec::new());
        let (forms, mut position) = (self.contents.key_forms(), 0);
        for group in query.senders.chunks(GROUP) {
            keys.clear();
            let mut starts = [0; GROUP + 1];
            for (Sender { address, .. }, end) in group.iter().zip(&mut starts[1..]) {
                let Ok(()) = for_each_key::<Infallible>(address, forms, |ranked| {
                    batch.push(&ranked.key);
                    keys.push(ranked);
                    Ok(())
                });
                *end = keys.len();
            }
            hashes.clear();
            hashes.extend(batch.drain());
            for_each_lookup(&hashes, situation, |lookup| self.prefetch(lookup));
            let (mut wait, mut hits) = (Wait::Never, 0);
            for (sender, &[start, end]) in group.iter().zip(starts.array_windows()) {
                let own = (&keys[start..end], &hashes[start..end]);
                let weighed = loop {
                    let mut weighed = Weighed::default();
                    let mut search = self.search(situation, &sender.origin, wait);
                    if search.sender(sender, Some(own), &mut weighed).is_ok() {
                        break weighed;
                    }
                    // The disk can fetch the blocks of the whole group in the time of a few.
                    for_each_lookup(&hashes[start..], situation, |lookup| self.read_ahead(lookup));
                    wait = Wait::Allowed;
                };
                // A read that must not wait costs more, and the first few show how the rest will go.
                hits += weighed.findings.len();
                if hits >= PROBING_HITS {
                    wait = Wait::Allowed;
                }
                each(position, self.conclude_query(query, weighed));
                position += 1;
            }
        }
    }

    fn read_ahead(&self, lookup: &Lookup) {
        let tables = self.candidates(lookup).iter().map(|list| &list.table);
        tables.filter(|table| table.may_hold(lookup)).for_each(|it| it.read_ahead(lookup.slot));
    }
}

#[inline]
fn for_each_lookup(hashes: &[Digest], situation: &Situation, visit: impl Fn(&Lookup)) {
    for circumstance in situation.circumstances() {
        hashes.iter().for_each(|hash| visit(&Lookup::new(hash.fingerprint(), circumstance.scope)));
    }
}
