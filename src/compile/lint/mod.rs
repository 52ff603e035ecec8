//! Finding the lines of a list that are unreadable, repeated or dangerous.

mod report;

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::{Arc, Mutex};

use indicatif::ProgressBar;

use super::guard::Guard;
use super::{CompileError, CompileOptions, Job, SourceFile};
use crate::action::Action;
use crate::entry::{Effect, Entry, Field, Pattern, Target};
use crate::index::{self, Draft, Index, Record, Table};
use crate::list::{Acknowledged, Item, Problem};
use crate::parallel::lock;

pub use report::{Finding, Group, Kind, Line, Report};

const DUPLICATE: &str = "an earlier line says the same; remove this one";
const SWITCHED_OFF: &str = "a row that is marked as disabled";
const GLOB_WITHOUT_AT: &str = "a glob is matched from the start of the address, not of the domain; \
    put *@ before it for domains, or @* after it for users";

/// One list as `lint` has read it.
pub struct Reading {
    pub index: Index,
    /// Lines that are known not to be entries, by reason.
    pub ignored: BTreeMap<&'static str, u64>,
}

impl Report {
    /// Compiles a list and notes what is wrong with its lines. `lists_block` says
    /// whether an entry without an action blocks, and `guard` what no entry should block.
    pub fn read(
        &self,
        sources: &[SourceFile],
        options: &CompileOptions,
        guard: &Guard,
        lists_block: bool,
        progress: &ProgressBar,
    ) -> Result<Reading, CompileError> {
        let texts = self.read_acknowledgements(sources)?;
        let (ignored, duplicates) = (Mutex::new(BTreeMap::new()), Mutex::new(Group::default()));
        let ignore = |reason| *lock(&ignored).entry(reason).or_default() += 1;
        let on_item = |file: &Arc<str>, line, item: &Item| match item {
            Item::Entry(entry) => {
                if let Some((kind, cause)) = objection(entry, guard, lists_block) {
                    let at = Line::of(file.clone(), line, entry);
                    self.add(kind, &cause, Finding { at, other: None });
                }
            }
            Item::Problem(problem) if problem.is_switched_off() => ignore(SWITCHED_OFF),
            Item::Problem(Problem { text, cause }) => {
                let at = Line { file: file.clone(), line, text: text.clone() };
                self.add(Kind::Unreadable, cause, Finding { at, other: None });
            }
            Item::Skipped(reason) => ignore(reason),
            Item::Setting(_) => ignore("a setting or default value of a DNS zone"),
            Item::Notice(notice) => {
                let at = Line { file: file.clone(), line, text: Problem::excerpt(&notice.line) };
                self.add(Kind::Doubtful, notice.concern.message(), Finding { at, other: None });
            }
        };
        let on_duplicate = |first: &Record, repeat: &Record| {
            let source = texts.get(repeat.source as usize);
            if source.is_some_and(|source| self.is_acknowledged(&source.name, repeat.line)) {
                return;
            }
            let [other, at] = [first, repeat].map(|one| Line::of(one.source, one.line, &one.entry));
            lock(&duplicates).add(Finding { at, other: Some(other) }, self.kept_per_cause);
        };
        let draft = Draft::unnamed()
            .map_err(|cause| CompileError::unwritable(&std::env::temp_dir(), cause))?;
        let job = Job {
            progress: progress.clone(),
            on_item: Some(&on_item),
            on_duplicate: Some(&on_duplicate),
            ..Job::new(sources, options)
        };
        let index = job.run(&draft)?;
        self.add_duplicates(std::mem::take(&mut lock(&duplicates)), &index);
        Ok(Reading { index, ignored: std::mem::take(&mut lock(&ignored)) })
    }

    /// Returns the sources before the first compiled index, whose places are their numbers.
    fn read_acknowledgements<'a>(
        &self,
        sources: &'a [SourceFile],
    ) -> Result<&'a [SourceFile], CompileError> {
        let mut first_index = sources.len();
        // A pipe cannot be read twice.
        for (place, source) in sources.iter().enumerate().filter(|(_, it)| it.path.is_file()) {
            let unreadable = |cause| CompileError::unreadable(source, cause);
            let file = File::open(&source.path).map_err(unreadable)?;
            if index::is_index(&file).map_err(unreadable)? {
                first_index = first_index.min(place);
            // What keeps a file from being read is told when its entries are.
            } else if let Some(lines) = Acknowledged::read(Box::new(file)) {
                self.acknowledge(source.name.clone(), lines);
            }
        }
        Ok(&sources[..first_index])
    }

    /// Their files have names only once the index is whole.
    fn add_duplicates(&self, duplicates: Group<u32>, index: &Index) {
        let named = |Line { file, line, text }| Line { file: index.source_name(file), line, text };
        let not_kept = duplicates.count - duplicates.first.len() as u64;
        for Finding { at, other } in duplicates.first {
            let finding = Finding { at: named(at), other: other.map(named) };
            self.add(Kind::Duplicate, DUPLICATE, finding);
        }
        if not_kept > 0 {
            self.with_group(Kind::Duplicate, DUPLICATE, |group| group.count += not_kept);
        }
    }
}

/// What is wrong with an entry, whatever the others say.
fn objection(entry: &Entry, guard: &Guard, lists_block: bool) -> Option<(Kind, String)> {
    if blocks(entry, lists_block)
        && let Some(victim) = guard.danger(entry)
    {
        let cause = format!("it would block {victim}; narrow it, unless that is meant");
        return Some((Kind::Dangerous, cause));
    }
    let Target::Pattern(Pattern::Glob(glob)) = &entry.target else { return None };
    let looks_like_domain = entry.field == Field::Sender
        && glob.contains('.')
        && !glob.contains('@')
        && !glob.starts_with('*');
    looks_like_domain.then(|| (Kind::Doubtful, GLOB_WITHOUT_AT.into()))
}

/// Whether the entry keeps mail from its recipients.
pub fn blocks(entry: &Entry, lists_block: bool) -> bool {
    match entry.effect {
        Effect::Listed => lists_block,
        Effect::Block => true,
        Effect::Access(action, _) => action > Action::Tag,
        Effect::Allow | Effect::Stop => false,
    }
}
