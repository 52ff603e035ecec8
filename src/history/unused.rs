//! Finding the entries that did not match in a period, or since watching began if that is later.

use std::collections::{BinaryHeap, HashMap};
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::archive::{Archive, PAUSES, Pause, Usage, read_value};
use super::first_seen::{FirstSeen, ListTable};
use super::time::{Time, in_words};
use crate::engine::entry_key;
use crate::index::{IndexError, Record, Table};
use crate::list::parse_entry;
use crate::live::{Filter, View};
use crate::parallel::{self, lock};
use crate::verdict::EntryKey;

pub const UNUSED_PERIOD: Duration = Duration::from_hours(180 * 24);
/// An entry that is first seen this soon after watching began counts as there from the start.
const START_OF_WATCHING: Duration = Duration::from_hours(1);
/// Entries are passed to the sink in groups of this many.
const GROUP: usize = 4096;

/// An entry without a hit in the period. They sort by list, file and line.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UnusedEntry {
    pub list: Arc<str>,
    pub source: Arc<str>,
    /// Zero if its line is not known, or it stands in no file.
    pub line: u64,
    pub entry: String,
    /// Its hits before the period.
    pub count: u64,
    pub last_hit: Option<Time>,
    /// The latest of its last hit, its addition and the start of counting.
    pub unused_since: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListCounts {
    pub list: String,
    pub used: u64,
    pub unused: u64,
    /// Entries without a hit that were watched for less than the period.
    pub too_new: u64,
    /// False for a list so large that all its entries count as added at its last change.
    pub knows_ages: bool,
}

/// The period in question, and how much of it was watched.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnusedPeriod {
    pub since: Time,
    pub watching_since: Time,
    /// The first note tells for how long hits have been counted.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnusedQuery {
    pub since: Time,
    /// The names of the lists to go through. Empty for all.
    pub lists: Vec<String>,
    /// How many entries to pass over.
    pub offset: usize,
    pub limit: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnusedPage {
    #[serde(flatten)]
    pub window: UnusedPeriod,
    pub entries: Vec<UnusedEntry>,
    /// The offset of the next page. `None` on the last page.
    pub next: Option<usize>,
    pub total: u64,
    pub lists: Vec<ListCounts>,
}

/// Tells used entries from unused ones, with all counts in memory.
pub struct UnusedFinder {
    pub window: UnusedPeriod,
    now: Time,
    /// The history began within the period, and has lost nothing.
    is_young: bool,
    usage: HashMap<EntryKey, Usage>,
    first_seen: FirstSeen,
}

/// Takes a group of entries. Several threads call it.
pub type UnusedSink<'a> = &'a (dyn Fn(Vec<UnusedEntry>) -> io::Result<()> + Sync);

impl Archive {
    /// Prepares to find the entries that have not matched since `wanted`.
    pub fn unused(&self, wanted: Time) -> io::Result<UnusedFinder> {
        let (now, coverage) = (Time::now(), self.coverage);
        let coverage = coverage.ok_or_else(|| {
            io::Error::other(
                "no history has been kept here; give the same --config or --state as the daemon \
                 has, and see `keep` under [history]",
            )
        })?;
        let (usage, is_damaged) = self.all_usage()?;
        // A lost hit may have been any entry's only one, so watching starts again after a loss.
        let lost_at = if is_damaged { Some(now) } else { coverage.lost_at };
        let watching_since = coverage.since.max(lost_at.unwrap_or_default());
        let mut pauses: Vec<Pause> = read_value(&self.folder.join(PAUSES))?.unwrap_or_default();
        pauses.extend(coverage.pause_until(now));
        pauses.retain(|&(_, end)| end > watching_since);
        let since = extended_by_pauses(wanted, &pauses);

        let paused = pauses.iter().map(|&(start, end)| end.since(start.max(watching_since))).sum();
        let watched = in_words(now.since(watching_since).saturating_sub(paused));
        let asked = in_words(now.since(wanted));
        let is_young = watching_since > since && lost_at.is_none();
        let too_short = format!(
            "Watching for only {watched}, since {watching_since}, and not for the {asked} asked about"
        );
        let mut notes = vec![if is_young {
            format!("{too_short}. These entries have not matched so far, and may still be needed.")
        } else if watching_since > since {
            format!("{too_short}, so no entry is called unused. Ask about a shorter period.")
        } else {
            format!(
                "Watching for {watched}, since {watching_since}. These entries were in force and \
                 have not matched in {asked}."
            )
        }];
        if since < wanted {
            let paused = in_words(wanted.since(since));
            notes.push(format!("The daemon was stopped for {paused}, which does not count."));
        }
        if let Some(at) = lost_at.filter(|&at| at > since) {
            notes.push(format!("Some hits before {at} were lost, so watching began again then."));
        }
        notes.extend(self.notes.iter().cloned());
        let window = UnusedPeriod { since, watching_since, notes };
        Ok(UnusedFinder {
            window,
            now,
            is_young,
            usage,
            first_seen: FirstSeen::read(&self.folder)?,
        })
    }
}

/// Moves the start of a period back by the length of each pause in it. `pauses` are oldest first.
fn extended_by_pauses(since: Time, pauses: &[Pause]) -> Time {
    pauses.iter().rfold(
        since,
        |since, &(start, end)| {
            if end > since { since.minus(end.since(start)) } else { since }
        },
    )
}

impl UnusedFinder {
    /// Adds an entry to `counts`. If it is unused, returns its earlier hits, and since when it has
    /// had none. `added` is `None` for an entry that no daemon has loaded yet.
    fn judge(
        &self,
        key: EntryKey,
        added: Option<Time>,
        counts: &mut ListCounts,
    ) -> Option<(Option<Usage>, Time)> {
        let since = self.window.since;
        let watched_since = added.unwrap_or(self.now).max(self.window.watching_since);
        let usage = self.usage.get(&key).copied();
        let last_hit = usage.map(|usage| usage.last_hit).unwrap_or_default();
        let is_too_new = match self.is_young {
            true => watched_since.since(self.window.watching_since) > START_OF_WATCHING,
            false => watched_since > since,
        };
        if usage.is_some() && last_hit >= since {
            counts.used += 1;
        } else if is_too_new {
            counts.too_new += 1;
        } else {
            counts.unused += 1;
            return Some((usage, watched_since.max(last_hit)));
        }
        None
    }

    /// Passes a list's unused entries to `sink`, in no order.
    pub fn in_table(
        &self,
        list @ ListTable { name, table, has_true_lines }: &ListTable,
        sink: UnusedSink,
    ) -> io::Result<ListCounts> {
        let (knows_ages, changed_at) =
            (self.first_seen.knows_entries_of(name), self.first_seen.time_of(list.version_key()));
        let total =
            Mutex::new(ListCounts { list: name.to_string(), knows_ages, ..Default::default() });
        // The patterns, which stand in no part, come last.
        parallel::for_each(
            parallel::cores(),
            table.part_count() + 1,
            |bytes: &mut Vec<u8>, part| {
                let (mut counts, mut group) = (ListCounts::default(), Vec::new());
                // Each thread copies the names, since sharing one reference count would make them
                // wait for each other.
                let (list, mut sources) =
                    (Arc::<str>::from(&**name), HashMap::<_, Arc<str>>::new());
                let mut visit = |Record { entry, source, line }: Record| {
                    let key = entry_key(name, &entry);
                    let added = if knows_ages { self.first_seen.time_of(key) } else { changed_at };
                    if let Some(found) = self.judge(key, added, &mut counts) {
                        let source =
                            sources.entry(source).or_insert_with(|| table.source_name(source));
                        let line = if *has_true_lines { line } else { 0 };
                        group.push(UnusedEntry::new(&list, source, line, entry.to_string(), found));
                    }
                    if group.len() == GROUP {
                        sink(std::mem::take(&mut group))?;
                    }
                    Ok::<_, IndexError>(())
                };
                let walked = match part < table.part_count() {
                    true => table.for_each_in_part(part, bytes, &mut visit),
                    false => table.patterns().iter().cloned().try_for_each(&mut visit),
                };
                walked.map_err(|error| match error {
                    IndexError::Io(error) => error,
                    error => io::Error::other(format!("list {name}: {error}")),
                })?;
                let mut total = lock(&total);
                total.used += counts.used;
                total.unused += counts.unused;
                total.too_new += counts.too_new;
                drop(total);
                sink(group)
            },
        )?;
        Ok(lock(&total).clone())
    }

    /// Like [`Self::in_table`], for the live entries.
    pub fn in_live(&self, name: &str, view: &View, sink: UnusedSink) -> io::Result<ListCounts> {
        let mut counts = ListCounts { list: name.into(), knows_ages: true, ..Default::default() };
        let (list, mut filter) = (Arc::from(name), Filter::default());
        loop {
            let page = view.page(&filter, GROUP).map_err(io::Error::other)?;
            let group = page.entries.into_iter().filter_map(|one| {
                let key = entry_key(name, &parse_entry(&one.entry).ok()?);
                let added = one.added.map(|added| SystemTime::from(added).into());
                let found = self.judge(key, added, &mut counts)?;
                Some(UnusedEntry::new(&list, &list, 0, one.entry, found))
            });
            sink(group.collect())?;
            let Some(next) = page.next else { return Ok(counts) };
            filter.after = Some(next);
        }
    }

    /// Collects one sorted page. `walk` passes the unused entries of all lists to the sink, and
    /// returns the lists' counts.
    pub fn page(
        &self,
        &UnusedQuery { offset, limit, .. }: &UnusedQuery,
        walk: impl FnOnce(UnusedSink) -> io::Result<Vec<ListCounts>>,
    ) -> io::Result<UnusedPage> {
        let (first, end) = (Mutex::new(BinaryHeap::new()), offset.saturating_add(limit));
        let lists = walk(&|group| {
            let mut first = lock(&first);
            for entry in group {
                if first.len() < end {
                    first.push(entry);
                } else if let Some(mut last) = first.peek_mut().filter(|last| entry < **last) {
                    *last = entry;
                }
            }
            Ok(())
        })?;
        let total = lists.iter().map(|list| list.unused).sum();
        let first = std::mem::take(&mut *lock(&first)).into_sorted_vec();
        Ok(UnusedPage {
            window: self.window.clone(),
            entries: first.into_iter().skip(offset).collect(),
            next: (total > end as u64).then_some(end),
            total,
            lists,
        })
    }
}

impl UnusedEntry {
    fn new(
        list: &Arc<str>,
        source: &Arc<str>,
        line: u64,
        entry: String,
        (usage, unused_since): (Option<Usage>, Time),
    ) -> Self {
        let (count, last_hit) = (usage.map_or(0, |it| it.count), usage.map(|it| it.last_hit));
        let (list, source) = (list.clone(), source.clone());
        Self { list, source, line, entry, count, last_hit, unused_since }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_without_a_daemon_does_not_count_as_watched() {
        let pauses = [(Time(10), Time(20)), (Time(50), Time(80))];
        let starts = [90, 70, 45].map(|since| extended_by_pauses(Time(since), &pauses));
        assert_eq!(starts, [Time(90), Time(40), Time(5)]);
    }
}
