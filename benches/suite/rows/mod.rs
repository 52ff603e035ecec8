//! The rows of the benchmark. Each has a section in docs/benchmark-results.md.

mod appended;
mod check;
mod commands;
mod compile;
mod dedup;
mod dns;
mod feeds;
mod fields;
mod formats;
mod history;
mod inputs;
mod live;
mod machine;
mod networks;
mod postfix;
mod protocols;
mod rules;
mod sizes;
mod sources;
mod start;

use crate::row::Row;

/// In the order in which they run. Rows that time a compile come before those that need its index.
pub const ROWS: &[Row] = &[
    machine::MACHINE,
    compile::COMPILE,
    protocols::MILTER,
    protocols::LOOKUPS,
    protocols::HTTP,
    dns::DNS,
    postfix::POSTFIX,
    start::START,
    check::CHECK,
    sizes::SIZES,
    sizes::COMPACT,
    sizes::RELOAD,
    feeds::DELTA,
    feeds::DELTA_PEERS,
    appended::APPENDED,
    appended::STREAMED,
    sources::SQL,
    sources::EDITS,
    commands::COMMANDS,
    rules::LISTS,
    rules::PATTERNS,
    networks::NETWORKS,
    fields::FIELDS,
    live::LIVE,
    live::FLEET,
    history::HISTORY,
    history::HITS,
    history::UNUSED,
    inputs::INPUTS,
    inputs::REAL,
    formats::FORMATS,
    rules::SCOPED,
    dedup::DEDUP,
    dedup::approximate::APPROXIMATE,
];
