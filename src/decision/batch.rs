//! Many senders at once. The keys of several are hashed before any is probed, so that their waits
//! for memory overlap.

use std::convert::Infallible;

use super::keys::for_each_key;
use super::rulebook::Rulebook;
use super::situation::Situation;
use super::weigh::Weighed;
use super::{Query, Sender};
use crate::index::{Lookup, Wait};
use crate::verdict::Decision;

/// About as many reads from memory as a processor keeps in flight.
const GROUP: usize = 16;

impl Rulebook {
    /// Shows, in order, what [`Self::decide`] gives for each of the query's senders alone, with
    /// its position. Waits for the disk.
    pub fn decide_each(&self, query: &Query, mut each: impl FnMut(usize, Decision)) {
        let situation = &Situation::new(query, &self.contents.shapes);
        let (forms, mut keys, mut position) = (self.contents.key_forms(), Vec::new(), 0);
        for group in query.senders.chunks(GROUP) {
            keys.clear();
            let mut starts = [0; GROUP + 1];
            for (Sender { address, .. }, end) in group.iter().zip(&mut starts[1..]) {
                let Ok(()) = for_each_key::<Infallible>(address, forms, |key| {
                    for circumstance in situation.circumstances() {
                        self.prefetch(&Lookup::new(key.sha256.fingerprint(), circumstance.scope));
                    }
                    keys.push(key);
                    Ok(())
                });
                *end = keys.len();
            }
            for (sender, own) in group.iter().zip(starts.windows(2)) {
                let mut weighed = Weighed::default();
                let mut search = self.search(situation, &sender.origin, Wait::ForDisk);
                search
                    .sender(sender, Some(&keys[own[0]..own[1]]), &mut weighed)
                    .expect("it may wait");
                each(position, self.conclude_query(query, weighed));
                position += 1;
            }
        }
    }
}
