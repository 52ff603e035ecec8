//! Finding past hits: by a reference, or by any text that they hold.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::HashSet;
use std::convert::Infallible;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fmt, io};

use serde::{Serialize, Serializer};

use super::archive::{Archive, Usage};
use super::block::{Block, RunId, events};
use super::event::{Event, Prefilter, StoredCitation, StoredFinding};
use super::filter::{SearchFilter, entry_in, references_in};
use super::time::Time;
use crate::action::Action;
use crate::engine::entry_key;
use crate::entry::Field;
use crate::parallel::{self, lock};
use crate::verdict::{EntryKey, Reference};

/// How many decisions `explain` shows for an address or an entry.
const EXPLAINED_EVENTS: usize = 10;

#[derive(Clone, Debug, Default)]
pub struct Search {
    /// What to search for. An empty text finds all hits.
    pub text: String,
    pub since: Time,
    /// The [`HitsPage::next`] of the page before.
    pub after: Option<Cursor>,
    pub limit: usize,
    /// Whether to read on past the page, for [`HitsPage::total`].
    pub counts_all: bool,
    /// The page ends early once the search has taken this long.
    pub time_limit: Option<Duration>,
}

/// A hit's position in the order of all hits, which is the same on every node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    at: Time,
    run: RunId,
    block: u64,
    /// The position among the block's findings.
    position: u64,
}

/// One finding, with the details of its mail that the log has.
#[derive(Clone, Debug, Serialize)]
pub struct HitRow {
    pub at: Time,
    pub node: String,
    pub field: Field,
    pub address: Cow<'static, str>,
    pub matched: Option<Cow<'static, str>>,
    pub found_in: Cow<'static, str>,
    pub recipient: Option<Cow<'static, str>>,
    pub client: Option<IpAddr>,
    pub action: Action,
    pub outcome: Cow<'static, str>,
    #[serde(flatten)]
    pub citation: StoredCitation<'static>,
    pub by: Option<StoredCitation<'static>>,
    pub protocol: Cow<'static, str>,
    pub reference: Reference,
    #[serde(skip)]
    key: EntryKey,
}

#[derive(Clone, Debug, Serialize)]
pub struct EntryUsage {
    pub list: String,
    pub entry: String,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Clone, Debug, Serialize)]
pub struct HitsPage {
    /// The hits, newest first.
    pub hits: Vec<HitRow>,
    /// `None` on the last page.
    pub next: Option<Cursor>,
    /// The number of hits on this page and all later ones, if that was asked for.
    pub total: Option<u64>,
    /// The counts of the entry that the text names, and of those on this page.
    pub entries: Vec<EntryUsage>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct NodeEvent {
    pub node: String,
    #[serde(flatten)]
    pub event: Event<'static>,
}

/// Past decisions in full.
#[derive(Clone, Debug, Serialize)]
pub struct PastDecisions {
    /// The decisions, newest first.
    pub decisions: Vec<NodeEvent>,
    pub notes: Vec<String>,
}

/// What a search found: some rows, where to go on, and how many it has seen.
struct SearchRows<T> {
    rows: Vec<(Cursor, T)>,
    next: Option<Cursor>,
    total: u64,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:x}-{:x}-{:x}-{:x}", self.at.0, self.run, self.block, self.position)
    }
}

impl Serialize for Cursor {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("give the `next` of the page before")]
pub struct BadCursor;

impl FromStr for Cursor {
    type Err = BadCursor;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers = text.split('-').map(|part| u64::from_str_radix(part, 16).ok());
        match numbers.collect::<Option<Vec<_>>>().as_deref() {
            Some(&[at, run, block, position]) => Ok(Self { at: Time(at), run, block, position }),
            _ => Err(BadCursor),
        }
    }
}

impl<T> SearchRows<T> {
    /// Keeps the newest `limit` rows, and one more to show that another page exists.
    fn trim(&mut self, limit: usize) {
        self.rows.sort_by_key(|(cursor, _)| Reverse(*cursor));
        self.rows.truncate(limit.saturating_add(1));
    }
}

impl Archive {
    /// Collects one page of rows. `rows_of` turns an event into rows, each with its position among
    /// the event's findings.
    fn find<T>(
        &self,
        search: &Search,
        filter: &SearchFilter,
        rows_of: impl Fn(&str, Event<'static>) -> Vec<(usize, T)>,
    ) -> io::Result<SearchRows<T>> {
        let (started, since) = (Instant::now(), search.since.max(self.oldest));
        let newest = search.after.map_or(Time::LAST, |cursor| cursor.at);
        let mut found = SearchRows { rows: Vec::new(), next: None, total: 0 };
        // Once the page is full, nothing older than its last row matters.
        let floor = |found: &SearchRows<T>| match found.rows.get(search.limit) {
            Some((cursor, _)) if !search.counts_all => cursor.at,
            _ => since,
        };
        for segment in self.segments_since(since).filter(|segment| segment.from <= newest) {
            if segment.until < floor(&found) {
                break;
            }
            // All that is newer than this segment has been seen.
            let next = Cursor { at: Time(segment.until.0 + 1), run: 0, block: 0, position: 0 };
            if search.time_limit.is_some_and(|it| started.elapsed() > it) && next.at < newest {
                found.rows.retain(|(cursor, _)| *cursor >= next);
                found.next = Some(next);
                break;
            }
            let visit = |block: Block| {
                if block.until < floor(&found) || block.from > newest {
                    return;
                }
                let bytes = block.decompressed();
                if !filter.may_be_in(&bytes) {
                    return;
                }
                let (mut end, before) = (0, found.rows.len());
                for event in events(&bytes) {
                    end += event.findings.len().max(1);
                    let at = event.at;
                    for (own, row) in rows_of(block.node, event) {
                        let position = (end - own) as u64;
                        let cursor = Cursor { at, run: block.run, block: block.number, position };
                        if at >= since && search.after.is_none_or(|after| cursor < after) {
                            found.rows.push((cursor, row));
                        }
                    }
                }
                found.total += (found.rows.len() - before) as u64;
                found.trim(search.limit);
            };
            match filter {
                SearchFilter::References(all) => segment.for_each_with(&self.folder, all, visit)?,
                _ => segment.for_each_block_backwards(&self.folder, visit)?,
            }
        }
        if found.rows.len() > search.limit {
            found.rows.pop();
            found.next = found.rows.last().map(|(cursor, _)| *cursor);
        }
        Ok(found)
    }

    /// Tries each interpretation of the search text, until one finds something.
    fn find_any<T>(
        &self,
        search: &Search,
        rows_of: impl Fn(&SearchFilter, &str, Event<'static>) -> Vec<(usize, T)>,
    ) -> io::Result<SearchRows<T>> {
        let mut found = SearchRows { rows: Vec::new(), next: None, total: 0 };
        for filter in SearchFilter::interpretations(&search.text) {
            found = self.find(search, &filter, |node, event| rows_of(&filter, node, event))?;
            if !found.rows.is_empty() {
                break;
            }
        }
        Ok(found)
    }

    /// Finds one page of hits. If the text is an entry, its counts in `lists` are added.
    pub fn hits(&self, search: &Search, lists: &[Arc<str>]) -> io::Result<HitsPage> {
        let SearchRows { rows, next, total } =
            self.find_any(search, |filter, node, mut event| {
                let findings = std::mem::take(&mut event.findings).into_iter().enumerate();
                let findings = findings
                    .filter(|(_, finding)| filter.matches(&event, std::slice::from_ref(finding)));
                findings
                    .map(|(position, finding)| (position, HitRow::of(node, &event, finding)))
                    .collect()
            })?;
        let hits: Vec<_> = rows.into_iter().map(|(_, row)| row).collect();
        let mut named = Vec::new();
        if let Some((entry, text)) = entry_in(search.text.trim()) {
            named.extend(lists.iter().map(|it| (entry_key(it, &entry), &**it, text.clone())));
        }
        named.extend(
            hits.iter().map(|it| (it.key, &*it.citation.list, it.citation.entry.to_string())),
        );
        let mut usage = self.usage_of(&named.iter().map(|(key, ..)| *key).collect::<Vec<_>>())?;
        let entries = named.into_iter().filter_map(|(key, list, entry)| {
            Some(EntryUsage { list: list.into(), entry, usage: usage.remove(&key)? })
        });
        let (entries, total) = (entries.collect(), search.counts_all.then_some(total));
        let mut notes = self.notes.clone();
        if hits.is_empty() && next.is_none() && search.after.is_none() && !search.text.is_empty() {
            notes.push(self.why_not_found(&search.text));
        }
        Ok(HitsPage { hits, next, total, entries, notes })
    }

    /// The decisions with a reference, or the latest ones about an address or an entry.
    pub fn explain(&self, text: &str) -> io::Result<PastDecisions> {
        let search = Search { text: text.into(), limit: EXPLAINED_EVENTS, ..Search::default() };
        let SearchRows { rows, next, .. } = self.find_any(&search, |filter, node, event| {
            let is_wanted = filter.matches(&event, &event.findings);
            Vec::from_iter(is_wanted.then(|| (0, NodeEvent { node: node.into(), event })))
        })?;
        let mut notes = self.notes.clone();
        notes.extend(next.map(|_| {
            format!("These are the latest {EXPLAINED_EVENTS}; `bloomgate hits` lists the others.")
        }));
        notes.extend(rows.is_empty().then(|| self.why_not_found(text)));
        Ok(PastDecisions { decisions: rows.into_iter().map(|(_, row)| row).collect(), notes })
    }

    /// The keys of the entries that stored hits cite, and whose text `is_wanted`.
    pub fn cited_entries(
        &self,
        prefilter: &Prefilter,
        is_wanted: &(dyn Fn(&str) -> bool + Sync),
    ) -> HashSet<EntryKey> {
        let keys = Mutex::new(HashSet::new());
        let search = |block: Block| {
            let bytes = block.decompressed();
            if !prefilter(&bytes) {
                return;
            }
            for finding in events(&bytes).flat_map(|event| event.findings) {
                for cited in finding.citations().filter(|it| is_wanted(&it.entry)) {
                    let key =
                        entry_in(&cited.entry).map(|(entry, _)| entry_key(&cited.list, &entry));
                    lock(&keys).extend(key);
                }
            }
        };
        let Ok(()) = parallel::for_each(parallel::cores(), self.segments.len(), |(), position| {
            // A segment that cannot be read is left out. The erasure itself then fails on it.
            _ = self.segments[position].for_each_block(&self.folder, search);
            Ok::<_, Infallible>(())
        });
        std::mem::take(&mut lock(&keys))
    }

    fn why_not_found(&self, text: &str) -> String {
        let sealed = self.segments.iter().filter(|segment| segment.is_sealed);
        let start = sealed.map(|segment| segment.from).min().or(self.coverage.map(|it| it.since));
        let start = start.unwrap_or_default().max(self.oldest);
        let cause = match references_in(text).is_empty() {
            true => "Mail that matches no block is not recorded",
            false => "The ref may be mistyped or another server's, so try the sender's address",
        };
        format!("{cause}; the history goes back to {start}.")
    }
}

impl HitRow {
    fn of(node: &str, event: &Event<'static>, finding: StoredFinding<'static>) -> Self {
        let StoredFinding { fact, matched, key, citation, action, outcome, by, .. } = finding;
        Self {
            at: event.at,
            node: node.into(),
            field: fact.field,
            address: fact.value,
            matched,
            found_in: fact.found_in,
            recipient: event.recipient.clone(),
            client: event.client,
            action,
            outcome,
            citation,
            by,
            protocol: event.protocol.clone(),
            reference: event.reference,
            key,
        }
    }
}

impl fmt::Display for PastDecisions {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.decisions.is_empty() {
            return writeln!(f, "no such hit is found. {}", self.notes.join(" "));
        }
        for (position, NodeEvent { node, event }) in self.decisions.iter().enumerate() {
            f.write_str(if position > 0 { "\n----\n" } else { "" })?;
            event.describe(node, f)?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "\n{note}"))
    }
}
