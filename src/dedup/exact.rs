//! Exact de-duplication. Lines go into a set and are printed at once; when the set is full, lines
//! that it does not hold are put off to [`Overflow`].

use std::io;
use std::sync::{PoisonError, RwLock};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::block::Block;
use super::input::Input;
use super::overflow::Overflow;
use super::set::{BATCH, Insertion, Set};
use super::{Counts, Job, Output, Source};
use crate::parallel::{Crew, Turns};

/// Prints each distinct line once, in first-seen order, within `job.memory`.
pub fn exact(job: &Job, sources: Vec<Source>, output: Output) -> io::Result<Counts> {
    let input = Input::new(job, sources)?;
    let set = RwLock::new(Set::new(job.set_bytes(), 0)?);
    let overflow = Overflow::new(job, output.is_some());
    let (admission, output) = (Turns::new(overflow.writer()), Turns::new(output));
    // Unknown to whoever wrote the input, who could otherwise crowd one part of the set.
    let seed = fastrand::u64(..);

    Crew::run(job.threads, |crew| {
        let hash = |key: &[u8]| xxh3_64_with_seed(key, seed);
        input.for_each_block(crew, hash, |block| {
            let was_full = drop_known(&set, block);
            let admitted = admission.take(crew, block.number, |overflow| {
                let admitted = if was_full { None } else { admit(&set, block)? };
                overflow.put_off(block, admitted.unwrap_or(0))?;
                Ok(admitted)
            })?;
            match admitted {
                Some(count) => output.take(crew, block.number, |output| block.print(count, output)),
                None => {
                    input.wait_for_full_blocks();
                    Ok(())
                }
            }
        })
    })?;

    let lines = input.finish()?;
    let in_memory = set.into_inner().unwrap_or_else(PoisonError::into_inner).len() as u64;
    let put_off = overflow.resolve(admission.into_inner(), output.into_inner())?;
    Ok(Counts { lines, distinct: in_memory + put_off })
}

/// Removes the lines that earlier blocks have put into the set, on all threads at once.
/// Returns whether the set was final, so that no other line of the block can be in it.
fn drop_known(set: &RwLock<Set>, block: &mut Block) -> bool {
    let read = || set.read().unwrap_or_else(PoisonError::into_inner);
    let was_full = read().is_full();
    let (keys, lines) = (block.text.keys(), &mut block.lines);
    let mut kept = 0;
    // The lock is let go now and then, for a thread whose turn it is to insert.
    for first in (0..lines.len()).step_by(8 * BATCH) {
        let set = read();
        for first in (first..lines.len()).step_by(BATCH).take(8) {
            let batch = first..lines.len().min(first + BATCH);
            let starts = set.scout(lines[batch.clone()].iter().map(|line| line.hash));
            for (n, start) in batch.zip(starts) {
                let line = lines[n];
                lines[kept] = line;
                kept += usize::from(!set.contains(start, line.hash, &keys[line.key.range()]));
            }
        }
    }
    lines.truncate(kept);
    was_full
}

/// Inserts a block's lines and removes the repeats. Of those left, the returned number are new
/// and the others found no room. `None` if the set was full before this block.
fn admit(set: &RwLock<Set>, block: &mut Block) -> io::Result<Option<usize>> {
    let mut set = set.write().unwrap_or_else(PoisonError::into_inner);
    let (was_full, len_before) = (set.is_full(), set.len());
    let (keys, lines) = (block.text.keys(), &mut block.lines);
    let mut kept = 0;
    for first in (0..lines.len()).step_by(BATCH) {
        set.reserve_batch()?;
        let batch = first..lines.len().min(first + BATCH);
        let starts = set.scout(lines[batch.clone()].iter().map(|line| line.hash));
        for (n, start) in batch.zip(starts) {
            let line = lines[n];
            lines[kept] = line;
            let insertion = set.insert(start, line.hash, &keys[line.key.range()]);
            kept += usize::from(insertion != Insertion::Known);
        }
    }
    lines.truncate(kept);
    Ok((!was_full).then(|| set.len() - len_before))
}
