//! Many senders at once. The keys of several are hashed before any is probed, so that their waits
//! for memory overlap.

use std::convert::Infallible;

use super::keys::for_each_key;
use super::rulebook::Rulebook;
use super::situation::Situation;
use super::weigh::Weighed;
use super::{Query, Sender};
use crate::address::Sha256Batch;
use crate::index::{Lookup, Wait};
use crate::verdict::Decision;

/// About as many reads from memory as a processor keeps in flight.
const GROUP: usize = 32;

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
            for circumstance in situation.circumstances() {
                for hash in &hashes {
                    self.prefetch(&Lookup::new(hash.fingerprint(), circumstance.scope));
                }
            }
            for (sender, &[start, end]) in group.iter().zip(starts.array_windows()) {
                let mut weighed = Weighed::default();
                let own = (&keys[start..end], &hashes[start..end]);
                let mut search = self.search(situation, &sender.origin, Wait::ForDisk);
                search.sender(sender, Some(own), &mut weighed).expect("it may wait");
                each(position, self.conclude_query(query, weighed));
                position += 1;
            }
        }
    }
}
