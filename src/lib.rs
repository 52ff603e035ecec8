//! Tells a mail server whether a mail is on a blacklist, and why.
//!
//! The modules form layers, described in `docs/architecture.md`: each imports only from the
//! groups above its own.

pub mod clock;
pub mod file;
pub mod memory;
pub mod parallel;
pub mod scan;
pub mod text;
pub mod wait;

pub mod action;
pub mod address;
pub mod filter;
pub mod spill;

pub mod entry;
pub mod extract;

pub mod dedup;
pub mod index;
pub mod list;
pub mod pattern;
pub mod verdict;

pub mod compile;
pub mod live;
pub mod mail;
pub mod protocol;

pub mod engine;
pub mod verify;

pub mod history;
pub mod learn;

pub mod config;
pub mod explain;
pub mod split;

pub mod catalog;

pub mod daemon;

pub mod cli;
