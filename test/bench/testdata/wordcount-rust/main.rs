//! examples/wordcount, in Rust.

use toolhost::{object, Error, Json};

fn count(input: &Json) -> Result<Json, Error> {
    let text = input["text"].as_str().unwrap_or_default();
    Ok(object! {
        "words": text.split_whitespace().count(),
        "lines": text.lines().count(),
        "characters": text.chars().count(),
        "bytes": text.len(),
    })
}

toolhost::tool!(count);
