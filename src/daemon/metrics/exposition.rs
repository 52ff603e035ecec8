//! The metrics in Prometheus's text format. `docs/monitoring.md` lists them.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{SystemTime, UNIX_EPOCH};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;

use super::{Metrics, SplitStep, Tally};
use crate::catalog::{ListState, ListStatus, Status};
use crate::config::Protocol;
use crate::daemon::{Shared, log, net};
use crate::engine;
use crate::history::HistoryStatus;
use crate::live::{LiveState, LiveStatus};
use crate::parallel::lock;

pub use prometheus_text::CONTENT_TYPE;

const LIST_STATES: [(ListState, &str); 6] = [
    (ListState::Current, "current"),
    (ListState::Outdated, "outdated"),
    (ListState::HeldBack, "held_back"),
    (ListState::LastGood, "last_good"),
    (ListState::Damaged, "damaged"),
    (ListState::NeverLoaded, "never_loaded"),
];

/// Formats all metrics. It looks at the lists' files, so it may wait for the disk.
pub fn expose(shared: Arc<Shared>) -> String {
    let mut registry = Registry::with_prefix("bloomgate");
    registry.register_collector(Box::new(Scrape(shared)));
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
    text
}

struct Scrape(Arc<Shared>);

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Scrape")
    }
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let (mut out, status) = (Families(encoder), self.0.catalog.status());
        out.verdicts(&self.0.metrics)?;
        out.latency(&self.0.metrics)?;
        out.look_ups()?;
        out.lists(&status.lists)?;
        out.live(&self.0.live.status())?;
        out.history(&self.0.history.status())?;
        out.process(&status)
    }
}

struct Families<'a>(DescriptorEncoder<'a>);

fn unix_time(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

impl Families<'_> {
    fn family<'a, const N: usize>(
        &mut self,
        (kind, name, help): (MetricType, &str, &str),
        labels: [&str; N],
        series: impl IntoIterator<Item = ([&'a str; N], u64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        series.into_iter().try_for_each(|(values, number)| {
            let labels: Vec<_> = labels.into_iter().zip(values).collect();
            let mut one = family.encode_family(&labels)?;
            match kind {
                Counter => one.encode_counter::<NoLabelSet, _, u64>(&number, None),
                _ => one.encode_gauge(&number),
            }
        })
    }

    fn single(&mut self, kind: MetricType, name: &str, help: &str, number: u64) -> fmt::Result {
        self.family((kind, name, help), [], [([], number)])
    }

    fn verdicts(&mut self, metrics: &Metrics) -> fmt::Result {
        let verdicts = Protocol::ALL.into_iter().flat_map(|protocol| {
            let labels = Tally::VERDICTS.map(|verdict| [protocol.name(), verdict]);
            labels.into_iter().zip(metrics.answers.tally(protocol).0)
        });
        self.family((Counter, "verdicts", "Verdicts given."), ["protocol", "verdict"], verdicts)?;
        let splits =
            SplitStep::ALL.map(|step| ([step.name()], metrics.splits[step as usize].load(Relaxed)));
        self.family(
            (Counter, "splits", "Steps taken to keep recipients apart."),
            ["step"],
            splits,
        )?;
        let counts = lock(&metrics.hits).clone();
        let hits = counts.iter().map(|(kind, &count)| {
            (
                [
                    &kind.list,
                    kind.field.name(),
                    kind.action.name(),
                    kind.outcome,
                    kind.protocol.name(),
                ],
                count,
            )
        });
        let help = "Block entries that matched, and what came of it.";
        self.family(
            (Counter, "hits", help),
            ["list", "field", "action", "outcome", "protocol"],
            hits,
        )
    }

    fn latency(&mut self, metrics: &Metrics) -> fmt::Result {
        let help = "Time from a whole request to its verdict.";
        let mut family = self.0.encode_descriptor("verdict_seconds", help, None, Histogram)?;
        Protocol::ALL.into_iter().try_for_each(|protocol| {
            let latency = metrics.answers.latency(protocol);
            let count = latency.buckets.iter().map(|(_, count)| count).sum();
            let labels = [("protocol", protocol.name())];
            let mut one = family.encode_family(&labels)?;
            one.encode_histogram::<NoLabelSet>(latency.seconds, count, &latency.buckets, None)
        })
    }

    fn look_ups(&mut self) -> fmt::Result {
        let totals = engine::Counters::totals();
        [
            ("filter_hits", "Times a filter said maybe and the table was read.", totals.reads),
            ("false_hits", "Filter hits for which the table had no entry.", totals.false_hits),
            ("disk_reads", "Look-ups that had to wait for the disk.", totals.slow_reads),
            ("failed_reads", "Reads that failed or met damage.", totals.failed_reads),
        ]
        .into_iter()
        .try_for_each(|(name, help, count)| self.single(Counter, name, help, count))
    }

    fn lists(&mut self, lists: &[ListStatus]) -> fmt::Result {
        let mut each = |name, help, number: fn(&ListStatus) -> Option<u64>| {
            let series = lists.iter().filter_map(|list| Some(([&*list.name], number(list)?)));
            self.family((Gauge, name, help), ["list"], series)
        };
        each("list_entries", "Entries that serve.", |list| Some(list.entries))?;
        each("list_skipped_lines", "Lines left out.", |list| Some(list.skipped.count()))?;
        each("list_memory_bytes", "Filter and directory.", |list| Some(list.memory_bytes))?;
        each("list_disk_bytes", "Size of the index.", |list| Some(list.disk_bytes))?;
        each("list_loaded_timestamp_seconds", "When the serving version was loaded.", |list| {
            list.loaded_at.map(unix_time)
        })?;
        each("list_last_load_successful", "Whether the last load or fetch worked.", |list| {
            let fetch_error = list.feed.as_ref().and_then(|feed| feed.last_error.as_ref());
            Some((list.error.is_none() && fetch_error.is_none()).into())
        })?;
        each("feed_fresh_timestamp_seconds", "When the server last confirmed the copy.", |list| {
            list.feed.as_ref()?.fresh_at.map(unix_time)
        })?;
        each("feed_stale", "Whether that is too long ago for its refresh.", |list| {
            Some(list.feed.as_ref()?.is_stale.into())
        })?;
        let states = lists.iter().flat_map(|list| {
            LIST_STATES.map(|(state, name)| ([&list.name, name], (list.state == state).into()))
        });
        self.family((Gauge, "list_state", "1 for the list's state."), ["list", "state"], states)
    }

    fn live(&mut self, status: &LiveStatus) -> fmt::Result {
        let LiveStatus { state, entries, repair, fleet, .. } = status;
        let states = LiveState::ALL.map(|one| ([one.name()], (one == *state).into()));
        self.family(
            (Gauge, "live_state", "Whether all live entries are in force."),
            ["state"],
            states,
        )?;
        let repair = repair
            .as_ref()
            .map(|it| ([if it.is_complete { "none" } else { "some" }], unix_time(it.at.into())));
        let help = "When the live store was last restored.";
        self.family((Gauge, "live_restored_timestamp_seconds", help), ["lost"], repair)?;
        let may_evict = fleet.as_ref().map(|fleet| ([], fleet.may_evict.into()));
        self.family(
            (Gauge, "fleet_may_evict", "Whether the server may evict keys."),
            [],
            may_evict,
        )?;
        self.single(Gauge, "live_entries", "Live entries in force.", *entries as u64)?;
        let help = "Whether the last write of live entries worked.";
        self.single(
            Gauge,
            "live_last_write_successful",
            help,
            status.write_error().is_none().into(),
        )?;
        let in_step = fleet.as_ref().map(|fleet| ([], fleet.is_in_step().into()));
        self.family((Gauge, "fleet_connected", "Whether it follows the server."), [], in_step)
    }

    fn history(&mut self, HistoryStatus { bytes, shed, error, .. }: &HistoryStatus) -> fmt::Result {
        self.single(Gauge, "history_bytes", "Size of the history.", *bytes)?;
        self.single(Counter, "history_shed", "Hits whose details were not kept.", *shed)?;
        let help = "Whether the last write of the history worked.";
        self.single(Gauge, "history_last_write_successful", help, error.is_none().into())
    }

    fn process(&mut self, status: &Status) -> fmt::Result {
        let net::Counters { refused, evicted, malformed, failed_accepts } = &net::COUNTERS;
        let dropped = [
            (["refused"], refused),
            (["evicted"], evicted),
            (["malformed"], malformed),
            (["failed_accept"], failed_accepts),
        ];
        let dropped = dropped.map(|(reason, count)| (reason, count.load(Relaxed)));
        let help = "Connections that were not served to their end.";
        self.family((Counter, "dropped_connections", help), ["reason"], dropped)?;
        let help = "Lines lost because the log's reader was too slow.";
        self.single(Counter, "dropped_log_lines", help, log::dropped_lines())?;

        let has_reloaded = status.last_reload.as_ref().is_none_or(|reload| reload.error.is_none());
        let help = "Whether the last reload worked.";
        self.single(Gauge, "last_reload_successful", help, has_reloaded.into())?;
        self.single(Gauge, "dry_run", "Whether hits are only logged.", status.dry_run.into())?;
        let started = unix_time(status.started_at);
        self.single(Gauge, "start_timestamp_seconds", "When the daemon started.", started)?;
        self.family((Gauge, "build_info", "The version."), ["version"], [([&*status.version], 1)])
    }
}
