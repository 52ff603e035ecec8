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
    let entry =
        |key, reach| Entry { effect: effect.clone(), ..Entry::listed(Target::Key(key, reach)) };
    match Key::domain(name) {
        // No line names a top-level domain together with its subdomains, and an entry must print.
        Ok(key) if reach == Reach::Both && !key.as_str().contains('.') => {
            out.entry(entry(key.clone(), Reach::Itself));
            out.entry(entry(key, Reach::Subdomains));
        }
        Ok(key) => out.entry(entry(key, reach)),
        Err(error) => out.problem(&error.into()),
    }
}
