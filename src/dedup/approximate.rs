//! De-duplication through a filter: no disk and no delay, but a new line is sometimes dropped.

use std::io;

use super::input::Input;
use super::printer::Printer;
use super::{Counts, Job, Output, Source};
use crate::filter::SeenFilter;
use crate::parallel::{Crew, Turns};

/// Prints each line that `filter` takes for new. `watch` sees the filter after every block.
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
    Crew::run(job.threads, |crew| {
        input.for_each_block(crew, SeenFilter::hash, |block| {
            admission.take(crew, block.number, |(filter, watch)| {
                filter.retain_new(&mut block.lines, |line| line.hash);
                watch(filter);
                Ok(())
            })?;
            printer.take(crew, block.number, |to| block.print(block.lines.len(), to))
        })
    })?;
    let distinct = admission.into_inner().0.accepted() - accepted_before;
    Ok(Counts { lines: input.finish()?, distinct })
}
