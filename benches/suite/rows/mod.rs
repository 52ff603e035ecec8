//! The rows of the benchmark. Each has a section in docs/benchmark-results.md.

mod appended;
mod billion;
mod check;
mod cold;
mod commands;
mod compile;
mod dedup;
mod dns;
mod feeds;
mod fields;
mod formats;
mod history;
mod inputs;
mod learn;
mod live;
mod machine;
mod mail;
mod matrix;
mod networks;
mod postfix;
mod protocols;
mod rules;
mod sizes;
mod sources;
mod start;

use crate::row::Row;

/// In the order in which they run. `billion` needs an empty disk, rows that time a compile come
/// before those that use its index, and the longest come last.
pub const ROWS: &[Row] = &[
    machine::MACHINE,
    billion::BILLION,
    compile::COMPILE,
    sizes::SIZES,
    cold::COLD,
    matrix::MATRIX,
    mail::MAIL,
    mail::SLOW_DNS,
    protocols::MILTER,
    protocols::LOOKUPS,
    protocols::HTTP,
    dns::DNS,
    postfix::POSTFIX,
    fields::FIELDS,
    start::START,
    check::CHECK,
    sizes::COMPACT,
    sizes::RELOAD,
    commands::COMMANDS,
    rules::LISTS,
    rules::PATTERNS,
    networks::NETWORKS,
    learn::LEARN,
    live::LIVE,
    live::CHANGES,
    live::FLEET,
    history::HISTORY,
    history::HITS,
    history::UNUSED,
    inputs::INPUTS,
    inputs::REAL,
    formats::FORMATS,
    feeds::SOURCES,
    rules::SCOPED,
    appended::APPENDED,
    appended::STREAMED,
    sources::SQL,
    sources::EDITS,
    feeds::DELTA,
    feeds::DELTA_PEERS,
    dedup::approximate::APPROXIMATE,
    dedup::DEDUP,
    formats::FORMATS_100M,
];
