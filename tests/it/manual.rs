//! The manual's links lead somewhere, and each snippet that is meant for another program is run by
//! a test or says that it is not.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;
use walkdir::WalkDir;

use crate::support::manual::{anchor, snippet};

const SOURCE: &str = env!("CARGO_MANIFEST_DIR");
/// It must stand in the paragraph before the block.
const MARK: &str = "not run by the tests";
/// bloomgate's own settings, lists, output and library.
const OWN_LANGUAGES: [&str; 6] = ["toml", "text", "csv", "json", "rust", "console"];
/// A shell block with one of these sets up more than bloomgate.
const SET_UP_COMMANDS: &str = r"\b(apt|cargo install|dnf|docker|podman|systemctl|useradd)\s";

fn files_in(folder: &str, extension: &str) -> Vec<(PathBuf, String)> {
    let paths = WalkDir::new(Path::new(SOURCE).join(folder)).into_iter().flatten();
    let paths = paths.filter(|it| it.path().extension().is_some_and(|it| it == extension));
    paths.map(|it| (it.path().to_owned(), fs::read_to_string(it.path()).unwrap())).collect()
}

/// The blocks that tests ask for with two literal texts.
fn tested_blocks() -> Vec<String> {
    let call = Regex::new(r#"\bsnippet\(\s*("[^"]+"),\s*("[^"]+"),?\s*\)"#).unwrap();
    let text = |literal| serde_json::from_str::<String>(literal).unwrap();
    let sources = files_in("tests/it", "rs");
    let calls = sources.iter().flat_map(|(_, source)| call.captures_iter(source));
    calls
        .map(|call| call.extract().1)
        .map(|[page, part]| snippet(&text(page), &text(part)))
        .collect()
}

/// The first line of each block that breaks the rule.
fn unaccounted<'a>(page: &'a str, tested: &[String]) -> Vec<&'a str> {
    let sets_up = Regex::new(SET_UP_COMMANDS).unwrap();
    let parts: Vec<_> = page.split("```").collect();
    let faulty = parts.as_chunks().0.iter().filter_map(|[before, fenced]| {
        let (language, block) = fenced.split_once('\n').unwrap();
        let paragraph = before.trim_end().rsplit("\n\n").next().unwrap().replace('\n', " ");
        let is_own =
            OWN_LANGUAGES.contains(&language) || language == "sh" && !sets_up.is_match(block);
        let is_tested = tested.iter().any(|it| it == block);
        (!is_own && !is_tested && !paragraph.contains(MARK)).then(|| block.lines().next().unwrap())
    });
    faulty.collect()
}

#[test]
fn each_snippet_for_another_program_is_run_or_marked() {
    let tested = tested_blocks();
    let pages = [files_in("docs", "md"), files_in("README.md", "md")].concat();
    let faults = pages.iter().flat_map(|(path, page)| {
        unaccounted(page, &tested).into_iter().map(move |line| format!("{path:?}: {line}\n"))
    });
    let faults: String = faults.collect();
    assert!(
        faults.is_empty(),
        "run these through `snippet`, write {MARK:?} before them, or fence them as `text`:\n{faults}"
    );
}

#[test]
fn a_snippet_that_is_neither_is_found() {
    let page = "Not run by anyone:\n\n```exim\na\n```\n\nThis is not run\nby the tests:\n\n```exim\nb\n```\n\n\
                ```exim\nc\n```\n\n```\nd\n```\n\n```sh\nsystemctl stop e\n```\n\n```toml\nf\n```\n";
    assert_eq!(unaccounted(page, &["c\n".into()]), ["a", "d", "systemctl stop e"]);
}

/// A page without its fenced blocks.
fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

fn has_anchor(page: &str, wanted: &str) -> bool {
    let text = prose(page);
    let mut headings = text.lines().filter_map(|line| line.strip_prefix('#')?.split_once(' '));
    headings.any(|(_, heading)| anchor(heading) == wanted)
}

/// The relative links of a page whose file or anchor does not exist.
fn broken_links(path: &Path, page: &str) -> Vec<String> {
    let link = Regex::new(r"`[^`]*`|\]\(([^):]+)\)").unwrap();
    let text = prose(page);
    let targets = link.captures_iter(&text).filter_map(|it| Some(it.get(1)?.as_str()));
    let exists = |target: &str| match target.split_once('#') {
        None => path.with_file_name(target).exists(),
        Some(("", wanted)) => has_anchor(page, wanted),
        Some((file, wanted)) => {
            fs::read_to_string(path.with_file_name(file)).is_ok_and(|it| has_anchor(&it, wanted))
        }
    };
    targets.filter(|it| !exists(it)).map(str::to_owned).collect()
}

#[test]
fn each_link_and_anchor_exists() {
    assert_links_exist(&["README.md", "CHANGELOG.md", "docs", "src", "tests/it"]);
}

/// Checks the pages in these files and folders. A relative path starts at the checkout.
pub fn assert_links_exist(places: &[&str]) {
    let pages = places.iter().flat_map(|it| files_in(it, "md"));
    let broken = pages.map(|(path, page)| (broken_links(&path, &page), path));
    assert_eq!(broken.filter(|(links, _)| !links.is_empty()).collect::<Vec<_>>(), []);
}

#[test]
fn a_broken_link_or_anchor_is_found() {
    let page = "# `[a]` b\n\n```sh\n# c\n```\n[1](#a-b) [2](#c) [3](dns.md#zones) [4](dns.md#d)\n\
                [5](dns.md) [6](e.md) [7](https://example.com/) `[8](f.md)`";
    let path = Path::new(SOURCE).join("docs/page.md");
    assert_eq!(broken_links(&path, page), ["#c", "dns.md#d", "e.md"]);
}

#[test]
fn each_page_that_the_code_names_exists() {
    let mention = Regex::new(r"`((?:docs|src)/[\w/-]+\.md)`").unwrap();
    for (path, source) in ["src", "tests/it", "benches"].iter().flat_map(|it| files_in(it, "rs")) {
        for (_, [page]) in mention.captures_iter(&source).map(|it| it.extract()) {
            assert!(Path::new(SOURCE).join(page).exists(), "{path:?} names {page}");
        }
    }
}
