//! rbldnsd's `dnset`: `name` is that name alone, `*.name` its subdomains and `.name` both.

use crate::address::Key;
use crate::entry::{Effect, Entry, Reach, Target};
use crate::list::Out;

pub fn read(out: &mut Out) {
    let line = out.text;
    match line.as_bytes() {
        [] | [b'#' | b';', ..] => return,
        [b'$' | b':', ..] => return out.skip("an rbldnsd setting or default answer"),
        _ => {}
    }
    let (line, effect) = match line.strip_prefix('!') {
        Some(excluded) => (excluded.trim_ascii_start(), Effect::Stop),
        None => (line, Effect::Listed),
    };
    let name = line.split([' ', '\t', ':']).next().unwrap_or(line);
    let (name, reach) = match (name.strip_prefix("*."), name.strip_prefix('.')) {
        (Some(parent), _) => (parent, Reach::Subdomains),
        (_, Some(name)) => (name, Reach::Both),
        _ => (name, Reach::Itself),
    };
    match Key::domain(name) {
        Ok(key) => out.entry(Entry { effect, ..Entry::listed(Target::Key(key, reach)) }),
        Err(error) => out.problem(&error.into()),
    }
}
