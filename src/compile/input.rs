//! Handing out the sources, piece by piece, to the threads that parse them.

use std::fs::File;
use std::sync::Arc;

use indicatif::ProgressBar;

use super::{CompileError, SourceFile};
use crate::index::{self, Layered};
use crate::list::{Batch, ReadOptions, Reader};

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
    options: &'a ReadOptions,
    names: Vec<Arc<str>>,
    progress: ProgressBar,
}

impl<'a> Input<'a> {
    pub fn new(sources: &'a [SourceFile], options: &'a ReadOptions, progress: ProgressBar) -> Self {
        Self { waiting: sources, current: None, options, names: Vec::new(), progress }
    }

    pub fn abandon(&mut self) {
        (self.waiting, self.current) = (&[], None);
    }

    pub fn take_names(&mut self) -> Vec<Arc<str>> {
        std::mem::take(&mut self.names)
    }

    fn next_work(&mut self) -> Result<Option<Work<'a>>, CompileError> {
        loop {
            if let Some((source, reader)) = &mut self.current
                && let Some(batch) = reader.next_batch()?
            {
                let number = self.names.len() as u32 - 1;
                return Ok(Some(Work { source, number, piece: Piece::Lines(batch) }));
            }
            self.current = None;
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
            let reader =
                Reader::new(Box::new(self.progress.wrap_read(file)), &source.name, self.options)?;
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
