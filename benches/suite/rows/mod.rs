//! The rows of the benchmark. Each fills the section of the page that bears its name.

mod check;
mod commands;
mod compile;
mod dedup;
mod dns;
mod feeds;
mod fields;
mod formats;
mod growth;
mod history;
mod huge;
mod inputs;
mod live;
mod machine;
mod networks;
mod postfix;
mod protocols;
mod rules;
mod sources;
mod start;

use anyhow::Result;

use crate::bench::Bench;
use crate::report::Report;

pub type Row = fn(&Bench, &mut Report) -> Result<()>;

/// Rows that time a compile come before those that only need its index.
pub const ROWS: [(&str, Row); 34] = [
    ("machine", machine::describe),
    ("compile", compile::growth),
    ("milter", protocols::milter),
    ("lookups", protocols::lookups),
    ("http", protocols::http),
    ("dns", dns::beside_rbldnsd),
    ("postfix", postfix::mail),
    ("start", start::beside_peers),
    ("check", check::beside_peers),
    ("sizes", huge::sizes),
    ("compact", huge::compact),
    ("reload", huge::reload),
    ("delta", feeds::delta),
    ("delta-peers", feeds::beside_peers),
    ("appended", growth::appended),
    ("streamed", growth::streamed),
    ("sql", sources::sql),
    ("edits", sources::many),
    ("commands", commands::growth),
    ("lists", rules::many_lists),
    ("patterns", rules::patterns),
    ("networks", networks::beside_rbldnsd),
    ("fields", fields::beside_rspamd),
    ("live", live::entries),
    ("fleet", live::fleet),
    ("history", history::cost),
    ("hits", history::search),
    ("unused", history::unused),
    ("inputs", inputs::unusual),
    ("real", inputs::real),
    ("formats", formats::beside_plain),
    ("scoped", rules::scoped),
    ("dedup", dedup::beside_peers),
    ("approximate", dedup::approximate::beside_theory),
];
