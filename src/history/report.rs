//! What was stopped in a period, and by what, as data, as text and as one self-contained HTML page.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::{self, Display, Formatter};
use std::io;
use std::time::Duration;

use serde::Serialize;

use super::archive::{Archive, TOTALS, Totals, read_value};
use super::block::{Block, BlockCounts, Counts, describe_shed, events};
use super::event::{MessageOutcome, StoredCitation};
use super::time::Time;
use crate::text::aligned;
use crate::verdict::{EntryKey, one_line};

pub const REPORT_PERIOD: Duration = Duration::from_hours(7 * 24);
const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);
const TOP_ENTRIES: usize = 10;
/// Bounds the search for the top entries. At this many candidates, the lower half is dropped.
const MAX_CANDIDATES: usize = 400_000;
const STYLE: &str = "body{font:15px/1.45 system-ui,sans-serif;color:#1d2530;background:#fff;\
    max-width:760px;margin:24px auto;padding:0 16px}h1{font-size:24px;margin:0}\
    h2{font-size:17px;margin:28px 0 6px}p{margin:4px 0}small,.quiet{color:#566170}\
    table{border-collapse:collapse;width:100%;margin-top:24px}\
    td,th{padding:5px 0 5px 14px;border-bottom:1px solid #dde2e8;text-align:right;width:14%}\
    td:first-child,th:first-child{text-align:left;padding-left:0;width:auto;overflow-wrap:anywhere}\
    svg{width:100%;height:auto;font-size:12px}";

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub since: Time,
    pub until: Time,
    /// The hosts whose hits are counted.
    pub nodes: BTreeSet<String>,
    #[serde(flatten)]
    pub total: Counts,
    pub outcomes: BTreeMap<MessageOutcome, u64>,
    /// This table and the next two are sorted with the largest first.
    pub lists: Vec<Row>,
    pub fields: Vec<Row>,
    pub top_entries: Vec<TopEntry>,
    pub step_seconds: u64,
    /// One bar for each hour or day in UTC, oldest first.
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
    pub citation: StoredCitation<'static>,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Clone, Debug, Serialize)]
pub struct Bar {
    pub at: Time,
    #[serde(flatten)]
    pub counts: Counts,
}

/// Formats a number with commas between thousands.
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

    /// The period in words, such as `2027-01-02 09:14 to 2027-01-09 09:14 UTC`.
    pub fn period(&self) -> String {
        let [since, until] =
            [self.since, self.until].map(|it| it.to_string()[..16].replace('T', " "));
        format!("{since} to {until} UTC")
    }

    pub fn html(&self) -> impl Display {
        fmt::from_fn(|f| self.write_page(f))
    }

    fn write_page(&self, f: &mut Formatter) -> fmt::Result {
        let (period, title) = (self.period(), self.title());
        writeln!(
            f,
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width,initial-scale=1\">\n\
             <title>bloomgate: {title}</title>\n<style>{STYLE}</style>\n<h1>{title}</h1>"
        )?;
        let nodes: Vec<_> = self.nodes.iter().map(|node| format!(" · {}", escaped(node))).collect();
        writeln!(f, "<p class=\"quiet\">bloomgate · {period}{}</p>", nodes.concat())?;
        self.notes.iter().try_for_each(|note| writeln!(f, "<p>{}</p>", escaped(note)))?;
        self.write_chart(f)?;
        writeln!(f, "<table>\n<tr><th>Outcome<th>Count")?;
        for (outcome, &count) in &self.outcomes {
            writeln!(f, "<tr><td>{}<td>{}", outcome.name(), grouped(count))?;
        }
        writeln!(f, "</table>")?;
        let mut tables = self.tables().into_iter().filter(|(_, rows)| !rows.is_empty());
        tables.try_for_each(|(title, rows)| self.write_table(title, &rows, f))?;
        writeln!(
            f,
            "<p><br><small>A message counts once, however many recipients it has. \
             A deferred one counts at each attempt.</small></p>\n</html>"
        )
    }

    fn write_table(&self, title: &str, rows: &[Row], f: &mut Formatter) -> fmt::Result {
        let columns = self.columns();
        write!(f, "<table>\n<tr><th>{title}")?;
        columns.iter().try_for_each(|&column| write!(f, "<th>{}", Counts::TITLES[column]))?;
        for Row { name, counts } in rows {
            write!(f, "\n<tr><td>{}", escaped(name))?;
            columns
                .iter()
                .try_for_each(|&it| write!(f, "<td>{}", grouped(counts.columns()[it])))?;
        }
        writeln!(f, "\n</table>")
    }

    fn write_chart(&self, f: &mut Formatter) -> fmt::Result {
        let columns: Vec<_> = self.columns().into_iter().filter(|&it| it < COLOURS.len()).collect();
        let unit = if self.step_seconds > 3600 { "day" } else { "hour" };
        write!(f, "<h2>Messages by the {unit}</h2>\n<p class=\"quiet\">")?;
        for &column in &columns {
            let (colour, title) = (COLOURS[column], Counts::TITLES[column]);
            write!(f, "<span style=\"color:{colour}\">■</span> {title} &ensp;")?;
        }
        let height_of = |counts: Counts| counts.columns()[..COLOURS.len()].iter().sum::<u64>();
        let highest = self.bars.iter().map(|bar| height_of(bar.counts)).max().unwrap_or(0).max(2);
        // A round number that halves evenly.
        let top = highest.next_multiple_of(2 * 10u64.pow((highest / 2).ilog10()));
        let y_of = |count: u64| HEIGHT * (1.0 - count as f64 / top as f64);
        writeln!(
            f,
            "</p>\n<svg viewBox=\"0 -10 {WIDTH} {}\" role=\"img\" aria-label=\"Messages by the {unit}\">",
            HEIGHT + 34.0
        )?;
        for count in [0, top / 2, top] {
            let (y, number, x) = (y_of(count), grouped(count), MARGIN - 8.0);
            writeln!(
                f,
                "<path d=\"M{MARGIN} {y}H{WIDTH}\" stroke=\"#dde2e8\"/>\
                 <text x=\"{x}\" y=\"{y}\" dy=\"4\" text-anchor=\"end\" fill=\"#566170\">{number}</text>"
            )?;
        }
        let pitch = (WIDTH - MARGIN - 16.0) / self.bars.len() as f64;
        for (position, bar) in self.bars.iter().enumerate() {
            let (x, label, mut below) = (MARGIN + pitch * position as f64, self.label(bar), 0);
            for &column in &columns {
                let count = bar.counts.columns()[column];
                let y = y_of(below + count);
                writeln!(
                    f,
                    "<rect x=\"{:.1}\" y=\"{y:.1}\" width=\"{:.1}\" height=\"{:.1}\" fill=\"{}\">\
                     <title>{label}: {} {}</title></rect>",
                    x + pitch * 0.15,
                    pitch * 0.7,
                    y_of(below) - y,
                    COLOURS[column],
                    grouped(count),
                    Counts::TITLES[column].to_lowercase()
                )?;
                below += count;
            }
            if position % self.bars.len().div_ceil(MAX_LABELS) == 0 {
                let (x, y, without_year) = (x + pitch / 2.0, HEIGHT + 18.0, &label[5..]);
                writeln!(
                    f,
                    "<text x=\"{x:.1}\" y=\"{y}\" text-anchor=\"middle\" fill=\"#566170\">{without_year}</text>"
                )?;
            }
        }
        writeln!(f, "</svg>")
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
    /// Visits the blocks from `since` on, newest first.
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
        let (mut steps, mut shed) = (BTreeMap::<Time, BlockCounts>::new(), 0);
        let mut add = |at: Time, summary: &BlockCounts| {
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

    /// Counts the best candidates again exactly, and finds their text in the stored events.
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

    /// Notes on what the report may lack. `first` is the time of the earliest hit that is counted.
    fn report_notes(&self, wanted: Time, since: Time, first: Time, shed: u64) -> Vec<String> {
        let mut notes = self.notes.clone();
        match self.coverage {
            // The earlier hits are other nodes', or come from before a long stop.
            Some(coverage) if coverage.since > since.max(first) => notes.push(format!(
                "This node has been counting since {}. Earlier hits are included as far as it has them.",
                coverage.since
            )),
            Some(coverage) if coverage.since > since => {
                notes.push(format!("Counting began at {}, within this period.", coverage.since));
            }
            Some(_) if since > wanted => {
                notes.push("Older hits are not kept; see `keep` under [history].".into());
            }
            _ => {}
        }
        let lost_at = self.coverage.and_then(|coverage| coverage.lost_at).filter(|at| *at > since);
        notes.extend(
            lost_at.map(|at| format!("Some hits before {at} were lost, and are not counted.")),
        );
        let of_period =
            || format!("In this period, {}. The top entries may lack them.", describe_shed(shed));
        notes.extend((shed > 0).then(of_period));
        notes
    }
}

/// The colours of the first three [`Counts::TITLES`]. Look-ups are no messages, so the chart leaves
/// them out.
const COLOURS: [&str; 3] = ["#b3372f", "#e09f1f", "#6f8fb3"];
const WIDTH: f64 = 760.0;
const HEIGHT: f64 = 180.0;
/// The width of the chart's left margin, which holds its scale.
const MARGIN: f64 = 70.0;
const MAX_LABELS: usize = 8;

fn escaped(text: &str) -> String {
    one_line(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
