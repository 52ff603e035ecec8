//! Blocks of the history, as a disk or another node may hand them over, and what people search for.
//!
//! The input is a series of edits to a sound block, whose checksum is then put right.

use std::fs;
use std::time::Duration;

use bloomgate::history::{Archive, Search};
use xxhash_rust::xxh3::xxh3_64;

const NAME: &str = "f668eb3eaf51a749-1.hits";
const SOUND: &[u8] = include_bytes!("../../fixtures/history-1/history/f668eb3eaf51a749-1.hits");
const HEAD_BYTES: usize = 16;

pub fn check(input: &[u8]) {
    let mut segment = SOUND.to_vec();
    let (head, block) = segment.split_at_mut(HEAD_BYTES);
    for &[low, high, byte] in input.as_chunks().0.iter().take(16) {
        block[usize::from(u16::from_le_bytes([low, high])) % block.len()] = byte;
    }
    head[8..].copy_from_slice(&xxh3_64(block).to_le_bytes());
    let state = tempfile::tempdir().unwrap();
    fs::create_dir(state.path().join("history")).unwrap();
    fs::write(state.path().join("history").join(NAME), &segment).unwrap();

    let archive = Archive::open(state.path(), Duration::MAX).unwrap();
    let all = archive.hits(&Search { limit: 10, ..Search::default() }, &[]).unwrap();
    assert!(all.hits.len() == 3 || segment != SOUND);
    serde_json::to_string(&all).unwrap();
    for text in ["", &String::from_utf8_lossy(input)] {
        let explained = archive.explain(text).unwrap().to_string();
        assert!(!explained.contains(|c: char| c.is_control() && c != '\n'));
    }
    let page = archive.report(Duration::from_hours(24)).unwrap().html().to_string();
    assert!(!page.contains("<script"));
}
