//! Putting results between the markers of docs/performance.md.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::chart::{self, Bar};

pub const MISSED: &str = "**missed**";

/// Replaces one row's section, then the summary and the chart, which are drawn from the page as
/// a whole so that a row can be rerun alone.
pub fn merge(path: &Path, row: &str, section: &str) -> Result<()> {
    let mut page = fs::read_to_string(path)?;
    replace(&mut page, row, section)?;
    replace(&mut page, "summary", "")?;
    let summary = summary(&page);
    replace(&mut page, "summary", &summary)?;
    let bars: Vec<Bar> = page.lines().filter_map(Bar::from_comment).collect();
    fs::write(path.with_extension("svg"), chart::draw(&bars))?;
    Ok(fs::write(path, page)?)
}

fn replace(page: &mut String, name: &str, text: &str) -> Result<()> {
    let (open, close) = (format!("<!-- {name} -->\n"), format!("<!-- /{name} -->"));
    let find = |marker: &str| page.find(marker).with_context(|| format!("the page lacks {marker}"));
    let place = find(&open)? + open.len()..find(&close)?;
    page.replace_range(place, text);
    Ok(())
}

fn summary(page: &str) -> String {
    let ending = format!(" {MISSED} |");
    let missed: Vec<&str> = page.lines().filter_map(|line| line.strip_suffix(&ending)).collect();
    let met = page.lines().filter(|line| line.ends_with("| met |")).count();
    let mut text = format!("\n{met} of {} targets are met.\n\n", met + missed.len());
    if !missed.is_empty() {
        text += "| Missed | Measured | Target |\n|:--|--:|--:|\n";
        text += &(missed.join("\n") + "\n\n");
    }
    text
}
