//! Handing out the sources, piece by piece, to the threads that parse them.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use indicatif::ProgressBar;

use super::{CompileError, Job, SourceFile};
use crate::index::{self, Layered};
use crate::list::{Batch, Reader};

pub struct Work<'a> {
    pub source: &'a SourceFile,
    /// The source's number in the new index; for an index, that of its first source.
    pub number: u32,
    pub piece: Piece,
}

pub enum Piece {
    Lines(Batch),
    Compiled(Box<Layered>),
}

pub struct Input<'a> {
    waiting: &'a [SourceFile],
    current: Option<(&'a SourceFile, Reader)>,
    job: &'a Job<'a>,
    pub names: Vec<Arc<str>>,
    /// Each source's number and [`Reader::next_line`].
    pub next_lines: Vec<(u32, Option<u64>)>,
    progress: ProgressBar,
}

impl<'a> Input<'a> {
    pub fn new(job: &'a Job, progress: ProgressBar) -> Self {
        let (current, names, next_lines) = Default::default();
        Self { waiting: job.sources, current, job, names, next_lines, progress }
    }

    pub fn abandon(&mut self) {
        (self.waiting, self.current) = (&[], None);
    }

    fn next_work(&mut self) -> Result<Option<Work<'a>>, CompileError> {
        loop {
            if let Some((source, reader)) = &mut self.current
                && let Some(batch) = reader.next_batch()?
            {
                let number = self.names.len() as u32 - 1;
                return Ok(Some(Work { source, number, piece: Piece::Lines(batch) }));
            }
            if let Some((_, reader)) = self.current.take() {
                self.next_lines.push((self.names.len() as u32 - 1, reader.next_line()));
            }
            let length = self.job.length_of(self.job.sources.len() - self.waiting.len());
            let Some(source) = self.waiting.split_off_first() else { return Ok(None) };
            let file = File::open(&source.path)
                .map_err(|cause| CompileError::unreadable(source, cause))?;
            if index::is_index(&file).map_err(|cause| CompileError::unreadable(source, cause))? {
                let index = Layered::open(&source.path)
                    .map_err(|cause| CompileError::unreadable(source, cause))?;
                let number = self.names.len() as u32;
                self.names.extend(source.names_inside(&index.summary().sources));
                self.progress.inc(index.file_bytes());
                return Ok(Some(Work { source, number, piece: Piece::Compiled(Box::new(index)) }));
            }
            let input = Box::new(self.progress.wrap_read(file.take(length)));
            let reader = Reader::new(input, &source.name, &self.job.options.read)?;
            self.names.push(source.name.clone());
            self.current = Some((source, reader));
        }
    }
}

impl<'a> Iterator for Input<'a> {
    type Item = Result<Work<'a>, CompileError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_work().transpose()
    }
}
