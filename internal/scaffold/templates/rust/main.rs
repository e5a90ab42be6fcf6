//! Greets someone. The schemas are in tool.yaml.

use toolhost::{object, Error, Json};

fn greet(input: &Json) -> Result<Json, Error> {
    let name = input["name"].as_str().unwrap_or_default().trim();
    if name.is_empty() {
        return Err(Error::invalid_input("name is blank; say whom to greet"));
    }
    Ok(object! { "greeting": format!("Hello, {name}!") })
}

toolhost::tool!(greet);
