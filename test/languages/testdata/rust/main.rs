//! Does what "op" says, so that a test can try each part of the SDK.

use std::cell::Cell;

use toolhost::{http, object, Error, Json};

#[inline(never)]
fn culprit() -> Json {
    panic!("boom")
}

#[inline(never)]
fn descend(depth: i64) -> String {
    if depth < 0 {
        return String::new();
    }
    descend(depth + 1) + "."
}

fn request(value: &Json) -> Json {
    let text = |key: &str| value[key].as_str().unwrap_or_default();
    match http::Request::new(text("method"), text("url")).header("X-Question", "why").body(text("body")).send() {
        Ok(r) => object! { "status": r.status, "answer": r.header("x-answer"), "body": r.text() },
        Err(e) => object! { "failure": format!("{:?}", e.failure).to_lowercase() },
    }
}

fn probe(calls: &Cell<u32>, input: &Json) -> Result<Json, Error> {
    let value = &input["value"];
    Ok(match input["op"].as_str().unwrap_or_default() {
        "echo" => value.clone(),
        "parse" => Json::parse(value.as_str().unwrap_or_default()).map_err(Error::invalid_input)?,
        "integer" => value.as_i64().ok_or_else(|| Error::invalid_input("no integer"))?.into(),
        "half" => value.as_f64().map(|number| number / 2.0).into(),
        "count" => {
            calls.set(calls.get() + 1);
            calls.get().into()
        }
        "random" => {
            let mut bytes = [0; 8];
            toolhost::random(&mut bytes);
            u64::from_le_bytes(bytes).into()
        }
        "log" => {
            eprintln!("to stderr");
            print!("to stdout");
            Json::Null
        }
        "invalid" => return Err(Error::invalid_input("mend é")),
        "fail" => return Err(Error::tool("broke é")),
        "crash" => {
            eprintln!("last words");
            culprit()
        }
        "recurse" => descend(0).into(),
        "hog" => (0..1 << 20).map(|_| " ".repeat(1 << 20)).collect(),
        "http" => request(value),
        _ => Json::Null,
    })
}

toolhost::tool!(probe, || Cell::new(100));
