//! What was stopped in a period, and by what.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;
use std::{fmt, io};

use serde::Serialize;

use super::archive::{Archive, TOTALS, Totals, read_value};
use super::block::{Block, Counts, Summary, events, shedding};
use super::event::{Citation, MessageOutcome};
use super::time::Time;
use crate::text::aligned;
use crate::verdict::{EntryKey, one_line};

pub const REPORT_PERIOD: Duration = Duration::from_hours(7 * 24);
const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);
const TOP_ENTRIES: usize = 10;
/// While the top entries are sought, the lower half goes whenever there are this many.
const MAX_CANDIDATES: usize = 400_000;

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub since: Time,
    pub until: Time,
    /// The hosts whose hits are counted.
    pub nodes: BTreeSet<String>,
    #[serde(flatten)]
    pub total: Counts,
    pub outcomes: BTreeMap<MessageOutcome, u64>,
    /// These three have the largest first.
    pub lists: Vec<Row>,
    pub fields: Vec<Row>,
    pub top_entries: Vec<TopEntry>,
    pub step_seconds: u64,
    /// The oldest first, one for each hour or day in UTC.
    pub bars: Vec<Bar>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub name: String,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Clone, Debug, Serialize)]
pub struct TopEntry {
    #[serde(flatten)]
    pub citation: Citation<'static>,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Clone, Debug, Serialize)]
pub struct Bar {
    pub at: Time,
    #[serde(flatten)]
    pub counts: Counts,
}

/// With commas between thousands.
pub fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

fn largest<K: Ord>(all: HashMap<K, Counts>, count: usize) -> Vec<(K, Counts)> {
    let mut all: Vec<_> = all.into_iter().map(|(key, counts)| (Reverse(counts), key)).collect();
    all.sort_unstable();
    all.into_iter().take(count).map(|(Reverse(counts), key)| (key, counts)).collect()
}

fn rows(all: HashMap<String, Counts>) -> Vec<Row> {
    largest(all, usize::MAX).into_iter().map(|(name, counts)| Row { name, counts }).collect()
}

impl Report {
    /// The tables that every form of the report shows, each with its title.
    pub fn tables(&self) -> [(&'static str, Vec<Row>); 3] {
        let entries = self.top_entries.iter().map(|TopEntry { citation, counts }| Row {
            name: format!("{} ({})", citation.entry, citation.list),
            counts: *counts,
        });
        [
            ("List", self.lists.clone()),
            ("Field", self.fields.clone()),
            ("Top entries", entries.collect()),
        ]
    }

    /// The positions of the columns of [`Counts`] that are worth showing.
    pub fn columns(&self) -> Vec<usize> {
        let totals = self.total.columns();
        (0..totals.len()).filter(|&column| column == 0 || totals[column] > 0).collect()
    }

    /// A bar's day, with its hour if bars are that short.
    pub fn label(&self, bar: &Bar) -> String {
        let length = if self.step_seconds < DAY.as_secs() { 16 } else { 10 };
        bar.at.to_string()[..length].replace('T', " ")
    }

    pub fn title(&self) -> String {
        let blocked = self.total.blocked;
        format!("{} message{} blocked", grouped(blocked), if blocked == 1 { "" } else { "s" })
    }

    /// Such as `2027-01-02 09:14 to 2027-01-09 09:14 UTC`.
    pub fn period(&self) -> String {
        let [since, until] =
            [self.since, self.until].map(|it| it.to_string()[..16].replace('T', " "));
        format!("{since} to {until} UTC")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}, {}", self.title(), self.period())?;
        self.notes.iter().try_for_each(|note| writeln!(f, "{note}"))?;
        let mut print = |rows: Vec<Vec<String>>| match rows.len() {
            ..=1 => Ok(()),
            _ => writeln!(f, "\n{}", aligned(rows).join("\n")),
        };
        let outcomes =
            self.outcomes.iter().map(|(it, &count)| vec![it.name().into(), grouped(count)]);
        print([vec!["Outcome".into(), "Count".into()]].into_iter().chain(outcomes).collect())?;
        let busy = self.bars.iter().filter(|bar| bar.counts != Counts::default());
        let times = busy.map(|bar| Row { name: self.label(bar), counts: bar.counts }).collect();
        for (title, rows) in self.tables().into_iter().chain([("When", times)]) {
            let line = |name: &str, cells: [String; 4]| {
                let cells = self.columns().into_iter().map(|column| cells[column].clone());
                [one_line(name).into()].into_iter().chain(cells).collect()
            };
            let rows = rows.iter().map(|row| line(&row.name, row.counts.columns().map(grouped)));
            print(
                [line(title, Counts::TITLES.map(String::from))].into_iter().chain(rows).collect(),
            )?;
        }
        Ok(())
    }
}

impl Archive {
    /// The newest first.
    fn for_each_block_since(&self, since: Time, mut visit: impl FnMut(Block)) -> io::Result<()> {
        self.segments_since(since).try_for_each(|segment| {
            segment.for_each_block_backwards(&self.folder, |block| {
                if block.until >= since {
                    visit(block);
                }
            })
        })
    }

    pub fn report(&self, period: Duration) -> io::Result<Report> {
        let until = Time::now();
        let since = until.minus(period).max(self.oldest);
        let step = if until.since(since) <= 2 * DAY { HOUR } else { DAY };
        let (mut steps, mut shed) = (BTreeMap::<Time, Summary>::new(), 0);
        let mut add = |at: Time, summary: &Summary| {
            steps.entry(at.clamp(since, until).floor(step)).or_default().add_totals(summary);
            shed += summary.shed;
        };
        let evicted: Totals = read_value(&self.folder.join(TOTALS))?.unwrap_or_default();
        evicted.range(since.floor(HOUR)..).for_each(|(&at, summary)| add(at, summary));
        let (mut nodes, mut candidates) = (BTreeSet::new(), HashMap::<_, Counts>::new());
        let mut first = until;
        self.for_each_block_since(since, |block| {
            first = first.min(block.until);
            let summary = block.summary();
            add(block.until, &summary);
            nodes.insert(block.node.to_owned());
            let deciding = summary.entries.iter().filter(|(_, it)| it.1 != Counts::default());
            deciding.for_each(|(&key, &(_, counts))| *candidates.entry(key).or_default() += counts);
            if candidates.len() >= MAX_CANDIDATES {
                let all = std::mem::take(&mut candidates);
                candidates.extend(largest(all, MAX_CANDIDATES / 2));
            }
        })?;

        let (mut total, mut outcomes, mut bars) = (Counts::default(), BTreeMap::new(), Vec::new());
        let [mut lists, mut fields] = [(); 2].map(|()| HashMap::<String, Counts>::new());
        for at in (since.floor(step).0..=until.0).step_by(step.as_micros() as usize).map(Time) {
            let mut bar = Bar { at, counts: Counts::default() };
            for (class, count) in steps.remove(&at).unwrap_or_default().totals {
                *outcomes.entry(class.outcome).or_default() += count;
                let counts = Counts::of(class.outcome, count);
                bar.counts += counts;
                if let Some((list, field)) = class.cause {
                    *lists.entry(list.to_string()).or_default() += counts;
                    *fields.entry(field.name().into()).or_default() += counts;
                }
            }
            total += bar.counts;
            bars.push(bar);
        }
        Ok(Report {
            since,
            until,
            nodes,
            total,
            outcomes,
            lists: rows(lists),
            fields: rows(fields),
            top_entries: self.top_entries(since, candidates)?,
            step_seconds: step.as_secs(),
            bars,
            notes: self.report_notes(until.minus(period), since, first, shed),
        })
    }

    /// Counts the best candidates again, exactly, and finds out what they say.
    fn top_entries(
        &self,
        since: Time,
        candidates: HashMap<EntryKey, Counts>,
    ) -> io::Result<Vec<TopEntry>> {
        let best = largest(candidates, 2 * TOP_ENTRIES).into_iter();
        let mut best: Vec<_> = best.map(|(key, _)| (key, Counts::default(), None)).collect();
        self.for_each_block_since(since, |block| {
            let (entries, mut findings) = (block.summary().entries, None);
            for (key, sum, citation) in &mut best {
                let Some(&(_, counts)) = entries.get(key) else { continue };
                *sum += counts;
                if citation.is_none() {
                    let read =
                        || events(&block.decompressed()).flat_map(|it| it.findings).collect();
                    let findings: &Vec<_> = findings.get_or_insert_with(read);
                    *citation =
                        findings.iter().rfind(|it| it.key == *key).map(|it| it.citation.clone());
                }
            }
        })?;
        let named =
            best.into_iter().filter_map(|(_, counts, it)| Some(TopEntry { citation: it?, counts }));
        let mut named: Vec<_> = named.collect();
        named.sort_by_key(|it| (Reverse(it.counts), it.citation.entry.clone()));
        named.truncate(TOP_ENTRIES);
        Ok(named)
    }

    /// `first` is the time of the earliest hit that is counted.
    fn report_notes(&self, wanted: Time, since: Time, first: Time, shed: u64) -> Vec<String> {
        let mut notes = self.notes.clone();
        match self.watch {
            // Those from before are other nodes', or from before a long stop.
            Some(watch) if watch.since > since.max(first) => notes.push(format!(
                "This node has been counting since {}. Earlier hits are included as far as it has them.",
                watch.since
            )),
            Some(watch) if watch.since > since => {
                notes.push(format!("Counting began at {}, within this period.", watch.since));
            }
            Some(_) if since > wanted => {
                notes.push("Older hits are not kept; see `keep` under [history].".into());
            }
            _ => {}
        }
        let lost_at = self.watch.and_then(|watch| watch.lost_at).filter(|at| *at > since);
        notes.extend(
            lost_at.map(|at| format!("Some hits before {at} were lost, and are not counted.")),
        );
        let of_period =
            || format!("In this period, {}. The top entries may lack them.", shedding(shed));
        notes.extend((shed > 0).then(of_period));
        notes
    }
}
