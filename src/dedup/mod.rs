//! Distinct lines of input of any size, in first-seen order: exactly, or through a filter.
//!
//! Input is read once, in numbered blocks. Threads split and hash blocks side by side, and take
//! turns, in block order, for whatever depends on earlier lines.
//!
#![doc = include_str!("README.md")]

mod block;
mod error;
mod fields;
mod input;
mod job;
mod overflow;
mod partitions;
mod record;
mod seen;
mod set;
#[cfg(test)]
mod tests;

use std::io;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::filter::SeenFilter;
use crate::parallel::{ThreadGroup, Turns};
use block::Printer;
pub use error::ColumnError;
pub use fields::{Column, Fields};
use input::Input;
pub use input::Source;
pub use job::{Comparison, Counts, Job, Output};
use overflow::Overflow;
use seen::Seen;

/// Prints each distinct line once, in first-seen order, within `job.memory`.
///
/// Lines go into a set and are printed at once. When the set is full, the lines that it does not
/// hold go to disk, and the distinct ones among them are printed at the end.
pub fn exact(job: &Job, sources: Vec<Source>, output: Output) -> io::Result<Counts> {
    let input = Input::new(job, sources)?;
    let seen = Seen::new(job.set_bytes())?;
    let overflow = Overflow::new(job, output.is_some());
    let (admission, printer) = (Turns::new(overflow.writer()), Turns::new(Printer::of(output)));
    // A random seed, so that no input can be written to crowd one part of the set.
    let seed = fastrand::u64(..);

    ThreadGroup::run(job.threads, |group| {
        let hash = |key: &[u8]| xxh3_64_with_seed(key, seed);
        let mut expects_repeats = false;
        input.for_each_block(group, hash, |block| {
            let (lines, was_full) = (block.lines.len(), seen.is_full());
            // Dropping known lines before the turn runs in parallel, but it searches twice for each
            // new line. So it pays only where most lines are repeats.
            if was_full || expects_repeats {
                seen.drop_known(block);
            }
            let admitted = admission.take(group, block.number, |writer| {
                let admitted = if was_full { None } else { seen.admit(block)? };
                writer.push(block, admitted.unwrap_or(0))?;
                Ok(admitted)
            })?;
            overflow.write_queued()?;
            expects_repeats = block.lines.len() < lines / 3;
            match admitted {
                Some(count) => printer.take(group, block.number, |to| block.print(count, to)),
                None => {
                    input.wait_for_full_blocks();
                    Ok(())
                }
            }
        })
    })?;

    let (lines, in_memory) = (input.finish()?, seen.into_count());
    let on_disk = overflow.resolve(admission.into_inner(), printer.into_inner())?;
    Ok(Counts { lines, distinct: in_memory + on_disk })
}

/// Prints each line that `filter` takes for new. `watch` is called with the filter after each
/// block.
pub fn approximate(
    job: &Job,
    sources: Vec<Source>,
    output: Output,
    filter: &mut SeenFilter,
    watch: impl FnMut(&SeenFilter) + Send,
) -> io::Result<Counts> {
    let input = Input::new(job, sources)?;
    let accepted_before = filter.accepted();
    let (admission, printer) = (Turns::new((filter, watch)), Turns::new(Printer::of(output)));
    ThreadGroup::run(job.threads, |group| {
        input.for_each_block(group, SeenFilter::hash, |block| {
            admission.take(group, block.number, |(filter, watch)| {
                filter.retain_new(&mut block.lines, |line| line.hash);
                watch(filter);
                Ok(())
            })?;
            printer.take(group, block.number, |to| block.print(block.lines.len(), to))
        })
    })?;
    let distinct = admission.into_inner().0.accepted() - accepted_before;
    Ok(Counts { lines: input.finish()?, distinct })
}
