//! rbldnsd's data sets. What follows an entry there is its DNS answer, which is ignored.

use crate::address::Key;
use crate::entry::{Effect, EntryError, Reach, Target};
use crate::list::tail::Tail;
use crate::list::{Cause, Out, network};

/// `$TTL 60`, or a default answer such as `:127.0.0.2:Listed`.
pub fn is_setting(line: &str) -> bool {
    line.starts_with('$') || line.starts_with(':') && !line.starts_with("::")
}

/// The line's first word and its effect, if it is an entry.
fn split<'a>(out: &mut Out<'a>) -> Option<(&'a str, Tail<'static>)> {
    let line = out.text;
    if line.is_empty() || line.starts_with(['#', ';']) {
        return None;
    }
    if is_setting(line) {
        out.skip("an rbldnsd setting or default answer");
        return None;
    }
    let (line, effect) = match line.strip_prefix('!') {
        Some(excluded) => (excluded.trim_ascii_start(), Effect::Stop),
        None => (line, Effect::Listed),
    };
    Some((line.split([' ', '\t', '#', ';']).next()?, Tail::of(effect)))
}

/// `name` is that name alone, `*.name` its subdomains and `.name` both.
pub fn read_name(out: &mut Out) -> Result<(), Cause> {
    let Some((word, tail)) = split(out) else { return Ok(()) };
    let name = word.split(':').next().unwrap_or(word);
    let (name, reach) = match (name.strip_prefix("*."), name.strip_prefix('.')) {
        (Some(parent), _) => (parent, Reach::Subdomains),
        (_, Some(name)) => (name, Reach::Both),
        _ => (name, Reach::Itself),
    };
    let key = Key::domain(name)?;
    // No line names a top-level domain together with its subdomains, and an entry must print.
    if reach == Reach::Both && !key.as_str().contains('.') {
        tail.clone().emit(Target::Key(key.clone(), Reach::Itself), out)?;
        return tail.emit(Target::Key(key, Reach::Subdomains), out);
    }
    tail.emit(Target::Key(key, reach), out)
}

pub fn read_network(out: &mut Out) -> Result<(), Cause> {
    let Some((word, tail)) = split(out) else { return Ok(()) };
    let word = word.split_once(':').map(|it| it.0).filter(|it| it.contains('.')).unwrap_or(word);
    let network = network::parse_abbreviated(word).map_err(EntryError::from)?;
    tail.emit(Target::Network(network), out)
}
