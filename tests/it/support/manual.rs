//! The manual's code blocks, which tests run as they stand.

use std::fs;

/// The fenced blocks of a page of this repository.
pub fn blocks_in(page: &str) -> Vec<String> {
    let text = fs::read_to_string(format!("{}/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    fenced.map(|block| block.split_once('\n').unwrap().1.to_owned()).collect()
}

/// The one block of a page in `docs` that holds this text.
pub fn snippet(page: &str, text: &str) -> String {
    let mut blocks = blocks_in(&format!("docs/{page}.md"));
    blocks.retain(|block| format!("\n{block}").contains(text));
    assert_eq!(blocks.len(), 1, "blocks with {text:?} in docs/{page}.md");
    blocks.remove(0)
}
