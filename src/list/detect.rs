//! Telling the format from a file's name and its first lines.

use super::{Fault, Format, ReadOptions};

const PAGE_STARTS: &[&str] =
    &["!doctype", "?xml", "!--", "html", "head", "body", "meta", "title", "script", "div", "h1"];

pub fn format(head: &str, name: &str, options: &ReadOptions) -> Result<Format, Fault> {
    refuse_other_files(head)?;
    if options.format != Format::Auto {
        return Ok(options.format);
    }
    let name = name.rsplit('/').next().unwrap_or(name).to_ascii_lowercase();
    let name = name.trim_end_matches(".gz").trim_end_matches(".zst");
    Ok(match name.rsplit_once('.').map_or("", |(_, extension)| extension) {
        "pcre" => Format::Pcre,
        "regexp" => Format::Regexp,
        "inc" => Format::Rspamd,
        _ => Format::Plain,
    })
}

fn refuse_other_files(head: &str) -> Result<(), Fault> {
    let tag =
        head.trim_start().strip_prefix('<').and_then(|tag| tag.split([' ', '>', '\n']).next());
    if tag.is_some_and(|tag| PAGE_STARTS.iter().any(|s| tag.trim().eq_ignore_ascii_case(s))) {
        Err(Fault::Html)
    } else if head.starts_with("PK\x03\x04") {
        Err(Fault::Archive)
    } else if head.contains('\0') {
        Err(Fault::Binary)
    } else {
        Ok(())
    }
}
