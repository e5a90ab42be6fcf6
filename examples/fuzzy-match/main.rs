//! Finds the candidates that are nearest to a query, in spite of typing mistakes.

use toolhost::{object, Error, Json};

/// The fewest insertions, deletions, replacements and swaps of neighbours that turn one text into the other.
fn distance(a: &[char], b: &[char]) -> usize {
    let mut row: Vec<usize> = (0..=b.len()).collect();
    let (mut above, mut two_above) = (row.clone(), row.clone());
    for i in 0..a.len() {
        std::mem::swap(&mut two_above, &mut above);
        std::mem::swap(&mut above, &mut row);
        row[0] = i + 1;
        for j in 0..b.len() {
            let mut least = (above[j] + usize::from(a[i] != b[j])).min(above[j + 1] + 1).min(row[j] + 1);
            if i > 0 && j > 0 && a[i] == b[j - 1] && a[i - 1] == b[j] {
                least = least.min(two_above[j - 1] + 1);
            }
            row[j + 1] = least;
        }
    }
    row[b.len()]
}

/// Case and the amount of white space make no difference.
fn normalise(text: &str) -> Vec<char> {
    text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase().chars().collect()
}

fn fuzzy_match(input: &Json) -> Result<Json, Error> {
    let query = normalise(input["query"].as_str().unwrap_or_default());
    if query.is_empty() {
        return Err(Error::invalid_input("query is blank; give the text to look for"));
    }
    let least = input["min_similarity"].as_f64().unwrap_or(0.5);
    let mut matches = Vec::new();
    for (index, candidate) in input["candidates"].as_array().unwrap_or_default().iter().enumerate() {
        let text = normalise(candidate.as_str().unwrap_or_default());
        let (edits, length) = (distance(&query, &text), query.len().max(text.len()));
        let similarity = (length - edits) as f64 / length as f64;
        if similarity >= least {
            matches.push((similarity, edits, index, candidate));
        }
    }
    matches.sort_by(|a, b| b.0.total_cmp(&a.0));
    matches.truncate(input["limit"].as_i64().unwrap_or(5) as usize);
    let describe = |(similarity, edits, index, text): (f64, usize, usize, &Json)| {
        object! { "text": text, "index": index, "edits": edits, "similarity": (similarity * 1000.0).round() / 1000.0 }
    };
    Ok(object! { "matches": matches.into_iter().map(describe).collect::<Json>() })
}

toolhost::tool!(fuzzy_match);
