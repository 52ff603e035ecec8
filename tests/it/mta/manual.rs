//! The manual's code blocks.

use std::fs;

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

/// The one code block of a page that holds this text.
pub fn snippet(page: &str, text: &str) -> String {
    let manual = fs::read_to_string(format!("{PROJECT}/docs/{page}.md")).unwrap();
    let blocks = manual.split("\n```").skip(1).step_by(2).filter(|block| block.contains(text));
    let [block] = blocks.collect::<Vec<_>>()[..] else {
        panic!("docs/{page}.md must have exactly one block with {text:?}")
    };
    format!("{}\n", block.split_once('\n').unwrap().1)
}

/// A file of this folder, with a snippet in place of each `{{}}` line.
pub fn configuration(file: &str, snippets: &[&str]) -> String {
    let frame = fs::read_to_string(format!("{PROJECT}/tests/it/mta/{file}")).unwrap();
    assert_eq!(frame.matches("{{}}\n").count(), snippets.len(), "places in {file}");
    frame.split("{{}}\n").zip(snippets.iter().chain(&[""])).flat_map(|(a, b)| [a, b]).collect()
}
