//! Exact de-duplication. Lines go into a set and are printed at once; when the set is full, lines
//! that it does not hold are put off to [`Overflow`].

use std::io;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::input::Input;
use super::overflow::Overflow;
use super::printer::Printer;
use super::seen::Seen;
use super::{Counts, Job, Output, Source};
use crate::parallel::{Crew, Turns};

/// Prints each distinct line once, in first-seen order, within `job.memory`.
pub fn exact(job: &Job, sources: Vec<Source>, output: Output) -> io::Result<Counts> {
    let input = Input::new(job, sources)?;
    let seen = Seen::new(job.set_bytes())?;
    let overflow = Overflow::new(job, output.is_some());
    let (admission, printer) = (Turns::new(overflow.writer()), Turns::new(Printer::of(output)));
    // Unknown to whoever wrote the input, who could otherwise crowd one part of the set.
    let seed = fastrand::u64(..);

    Crew::run(job.threads, |crew| {
        let hash = |key: &[u8]| xxh3_64_with_seed(key, seed);
        let mut expects_repeats = false;
        input.for_each_block(crew, hash, |block| {
            let (lines, was_full) = (block.lines.len(), seen.is_full());
            // Where most lines are new, looking for them before their turn is looking twice.
            if was_full || expects_repeats {
                seen.drop_known(block);
            }
            let admitted = admission.take(crew, block.number, |writer| {
                let admitted = if was_full { None } else { seen.admit(block)? };
                writer.put_off(block, admitted.unwrap_or(0))?;
                Ok(admitted)
            })?;
            overflow.write_waiting()?;
            expects_repeats = block.lines.len() < lines / 3;
            match admitted {
                Some(count) => printer.take(crew, block.number, |to| block.print(count, to)),
                None => {
                    input.wait_for_full_blocks();
                    Ok(())
                }
            }
        })
    })?;

    let (lines, in_memory) = (input.finish()?, seen.into_count());
    let put_off = overflow.resolve(admission.into_inner(), printer.into_inner())?;
    Ok(Counts { lines, distinct: in_memory + put_off })
}
