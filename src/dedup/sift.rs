//! Finding the repeats in piles of keys. A pile that is too large for a set is dealt again.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Job;
use super::piles::Piles;
use super::set::{BATCH, Insertion, Set};
use crate::parallel;
use crate::spill::BUCKETS;

/// Marks every pile, if they keep their order, and returns the number of distinct keys.
pub fn sift(job: &Job, piles: &Piles, longest_key: usize) -> io::Result<u64> {
    // The rest is for reading. A thread holds a long key three times outside its set: read, joined and dealt.
    let memory = job.set_bytes() / 4 * 3;
    let threads = (memory / (5 * longest_key + 1)).clamp(1, job.threads.max(1));
    let set_bytes = (memory / threads).saturating_sub(3 * longest_key);
    let sieve = Sieve { job, set_bytes, longest_key };
    let distinct = AtomicU64::new(0);
    parallel::for_each(threads, BUCKETS, |spare, pile| {
        sieve.sift(spare, piles, pile as u8).map(|count| _ = distinct.fetch_add(count, Relaxed))
    })?;
    Ok(distinct.into_inner())
}

struct Sieve<'a> {
    job: &'a Job,
    set_bytes: usize,
    longest_key: usize,
}

impl Sieve<'_> {
    /// `spare` keeps a set from one pile to the next, which is likely to be as large.
    fn sift(&self, spare: &mut Option<Set>, piles: &Piles, pile: u8) -> io::Result<u64> {
        if piles.keys.spill.bucket_bytes(pile) == 0 {
            return Ok(0);
        }
        let mut set = match spare.take() {
            Some(set) => set,
            None => Set::new(self.set_bytes, self.longest_key)?,
        };
        if !mark_in_memory(&mut set, piles, pile)? {
            drop(set);
            return self.deal_again(spare, piles, pile);
        }
        let distinct = set.len() as u64;
        *spare = Some(set.emptied()?);
        Ok(distinct)
    }

    fn deal_again(&self, spare: &mut Option<Set>, piles: &Piles, pile: u8) -> io::Result<u64> {
        let smaller = Piles::new(&self.job.temporary_dir, piles.order.is_some());
        let buffer_bytes = self.set_bytes / 8;
        let mut dealer = smaller.dealer(buffer_bytes);
        let seed = fastrand::u64(..);
        piles.scan(pile, |keys| {
            hashed(keys, seed).try_for_each(|(hash, key)| dealer.deal(hash, key))?;
            smaller.keys.write_waiting()
        })?;
        dealer.finish()?;
        let distinct = (0..=u8::MAX).map(|pile| self.sift(spare, &smaller, pile));
        let distinct = distinct.sum::<io::Result<u64>>()?;

        if let (Some(order), Some(smaller)) = (&piles.order, &smaller.order) {
            // Those of the attempt in memory.
            order.marks.spill.drain(pile, |_| Ok(()))?;
            let mut marks = order.marks.writer(usize::MAX);
            smaller.retrace(buffer_bytes, |_, is_first| {
                marks.push(pile, |out| out.push(u8::from(is_first)))
            })?;
            marks.finish()?;
        }
        Ok(distinct)
    }
}

/// Returns whether the set could take every key of the pile.
fn mark_in_memory(set: &mut Set, piles: &Piles, pile: u8) -> io::Result<bool> {
    let seed = fastrand::u64(..);
    let (mut marks, mut fits) = (Vec::new(), true);
    piles.scan(pile, |keys| {
        let (mut keys, mut batch) = (hashed(keys, seed).peekable(), Vec::with_capacity(BATCH));
        marks.clear();
        while fits && keys.peek().is_some() {
            batch.clear();
            batch.extend(keys.by_ref().take(BATCH));
            set.reserve_batch()?;
            let starts = set.scout(batch.iter().map(|&(hash, _)| hash));
            marks.extend(batch.iter().zip(starts).map(|(&(hash, key), start)| {
                let insertion = set.insert(start, hash, key);
                fits &= insertion != Insertion::Refused;
                u8::from(insertion == Insertion::New)
            }));
        }
        piles.order.as_ref().map_or(Ok(()), |order| order.marks.spill.extend(pile, &marks))
    })?;
    Ok(fits)
}

/// A new seed spreads the keys that the last one put together.
#[inline]
fn hashed<'a>(
    keys: impl Iterator<Item = &'a [u8]>,
    seed: u64,
) -> impl Iterator<Item = (u64, &'a [u8])> {
    keys.map(move |key| (xxh3_64_with_seed(key, seed), key))
}
