//! The manual's code blocks, which tests run as they stand.

use std::fs;

/// The anchor that GitHub gives a heading.
pub fn anchor(heading: &str) -> String {
    let kept = heading.chars().filter(|it| it.is_alphanumeric() || " -_".contains(*it));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

/// The fenced blocks of a page in `docs`, such as `dns`, or of a section, such as `dns#zones`.
pub fn blocks_in(place: &str) -> Vec<String> {
    let (page, section) = place.split_once('#').unzip();
    let path = format!("{}/docs/{}.md", env!("CARGO_MANIFEST_DIR"), page.unwrap_or(place));
    let page = fs::read_to_string(path).unwrap();
    let text = section.map_or(page.as_str(), |section| {
        page.split("\n## ").find(|it| anchor(it.lines().next().unwrap()) == section).unwrap()
    });
    let fenced = text.split("```").skip(1).step_by(2);
    fenced.map(|block| block.split_once('\n').unwrap().1.to_owned()).collect()
}

/// The blocks that connect a mail server, which is named as for `--mta`.
pub fn blocks_for_mta(mta: &str) -> Vec<String> {
    match mta {
        "postfix" => blocks_in(mta),
        _ => blocks_in(&format!("mail-servers#{mta}")),
    }
}

/// The one block of a page or section that holds this text.
pub fn snippet(place: &str, text: &str) -> String {
    let mut blocks = blocks_in(place);
    blocks.retain(|block| format!("\n{block}").contains(text));
    assert_eq!(blocks.len(), 1, "blocks with {text:?} in {place}");
    blocks.remove(0)
}
