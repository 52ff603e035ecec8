//! The product as its users meet it. One test program, so that it links once.

mod aliases;
mod cases;
mod cli;
mod daemon;
mod dedup;
mod dns;
mod doctor;
mod feeds;
mod fleet;
mod formats;
mod history;
mod http;
mod install;
mod layers;
mod limits;
mod live;
mod mta;
mod page;
mod parsers;
mod postfix;
mod proof;
mod protocols;
mod support;
mod text;
mod trials;
mod verdicts;
