//! Checks that the broker's imports point down the tables in `docs/architecture.md`.
//!
//! The source is read as tokens, so a path counts wherever it is: in a `use`, in an expression, in
//! a macro's arguments, and under any `cfg`. Comments and strings do not count.

use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

#[test]
fn imports_point_down_the_tables() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let doc = fs::read_to_string(root.join("../docs/architecture.md")).unwrap();
    let sources = read_sources(&root.join("src"), "");
    let mut problems = Vec::new();
    problems.extend(check(&doc, "## Layers", &sources, "", Files::AreLayers));
    problems.extend(check(&doc, "## The engine", &sources, "engine/", Files::BelongToParent));
    assert!(problems.is_empty(), "see docs/architecture.md:\n{}", problems.join("\n"));
}

/// What the `.rs` files directly in a checked folder are.
#[derive(Clone, Copy, PartialEq)]
enum Files {
    /// Each is a layer and needs a row, except `lib.rs`, `main.rs` and `mod.rs`.
    AreLayers,
    /// They are part of the parent module: they may import anything, and no layer may import them.
    BelongToParent,
}

/// A file's path under `broker/src/`, and its text.
type Source = (String, String);

/// Compares `folder`, which is empty or ends in a slash, with the table under `heading`.
///
/// A layer may import itself, the layers in lower rows, and anything outside `folder`. It may not
/// import an item of the parent module, since a re-export there would hide the item's layer.
fn check(doc: &str, heading: &str, sources: &[Source], folder: &str, files: Files) -> Vec<String> {
    let rows = read_table(doc, heading);
    let row_of = |module: &str| rows.iter().position(|row| module_of(row) == [module]);
    let parent = module_of(folder);
    let layers = sources.iter().filter_map(|source| {
        let path = source.0.strip_prefix(folder)?;
        let layer = path.split_inclusive('/').next()?;
        let is_layer = layer.ends_with('/') || files == Files::AreLayers;
        (is_layer && !module_of(layer).is_empty()).then_some((layer, source))
    });

    let mut problems = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        if rows[..index].contains(row) {
            problems.push(format!("{folder}{row} has two rows"));
        } else if layers.clone().all(|(layer, _)| layer != *row) {
            problems.push(format!("{folder}{row} has a row, and does not exist"));
        }
    }
    for (layer, (file, text)) in layers {
        let Some(own_row) = row_of(&module_of(layer)[0]) else {
            problems.push(format!("{folder}{layer} has no row"));
            continue;
        };
        let tokens = text.parse().unwrap_or_else(|error| panic!("{file}: {error}"));
        for (line, path) in find_paths(tokens, &module_of(file)) {
            let Some(inside) = path.strip_prefix(&parent[..]) else { continue };
            let why = match inside.first().and_then(|module| row_of(module)) {
                Some(row) if row >= own_row => continue,
                Some(_) => "is in a higher row",
                None => "belongs to the parent module",
            };
            problems.push(format!("{file}:{line}: crate::{} {why}", path.join("::")));
        }
    }
    problems.dedup();
    problems
}

/// The first column of the first table under `heading`, from the top down.
fn read_table<'a>(doc: &'a str, heading: &str) -> Vec<&'a str> {
    let section = doc.lines().skip_while(|line| *line != heading).skip(1);
    let section = section.take_while(|line| !line.starts_with("## "));
    let is_row = |line: &&str| line.starts_with('|');
    let body = section.skip_while(|line| !is_row(line)).take_while(is_row).skip(2);
    let rows = Vec::from_iter(body.map(|row| {
        let cell = row.split('|').nth(1).unwrap_or_default().trim().trim_matches('`');
        assert!(!cell.is_empty() && !cell.contains('`'), "name one module in each row: {row}");
        cell
    }));
    assert!(!rows.is_empty(), "there is no table under {heading:?}");
    rows
}

/// Every Rust file under `folder`, sorted by path.
fn read_sources(folder: &Path, prefix: &str) -> Vec<Source> {
    let mut sources = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let path = format!("{prefix}{}", entry.file_name().display());
        if entry.path().is_dir() {
            sources.extend(read_sources(&entry.path(), &format!("{path}/")));
        } else if path.ends_with(".rs") {
            sources.push((path, fs::read_to_string(entry.path()).unwrap()));
        }
    }
    sources.sort();
    sources
}

/// The module that a file or folder holds, as a path from the crate's root.
fn module_of(path: &str) -> Vec<String> {
    let parts = path.split('/').filter(|part| !["", "lib.rs", "main.rs", "mod.rs"].contains(part));
    parts.map(|part| part.trim_end_matches(".rs").to_owned()).collect()
}

/// Each path that starts with `crate`, `super` or `self::`, resolved from `module`, with its line.
fn find_paths(tokens: TokenStream, module: &[String]) -> Vec<(usize, Vec<String>)> {
    use TokenTree::{Group, Ident};
    let tokens = Vec::from_iter(tokens);
    let (mut rest, mut found) = (&tokens[..], Vec::new());
    while !rest.is_empty() {
        rest = match rest {
            // A visibility such as `pub(super)` imports nothing. A tuple field's type may.
            [Ident(word), Group(scope), after @ ..] if word == "pub" && is_visibility(scope) => {
                after
            }
            [Ident(word), Ident(name), Group(body), after @ ..] if word == "mod" => {
                found.extend(find_paths(body.stream(), &[module, &[name.to_string()]].concat()));
                after
            }
            [Ident(word), after @ ..]
                if word == "crate"
                    || word == "super"
                    || (word == "self" && strip_separator(after).is_some()) =>
            {
                let mut paths = Vec::new();
                let after = expand_path(rest, module.to_vec(), &mut paths);
                found.extend(paths.into_iter().map(|path| (word.span().start().line, path)));
                after
            }
            [Group(group), after @ ..] => {
                found.extend(find_paths(group.stream(), module));
                after
            }
            _ => &rest[1..],
        };
    }
    found
}

/// Reads one path after `prefix`, with any nested `use` groups. Returns the tokens that follow it.
fn expand_path<'a>(
    tokens: &'a [TokenTree],
    mut prefix: Vec<String>,
    paths: &mut Vec<Vec<String>>,
) -> &'a [TokenTree] {
    match tokens {
        [TokenTree::Ident(name), after @ ..] => {
            match &*name.to_string() {
                "crate" => prefix.clear(),
                "super" => drop(prefix.pop()),
                "self" => {}
                name => prefix.push(name.to_owned()),
            }
            if let Some(next) = strip_separator(after) {
                return expand_path(next, prefix, paths);
            }
            paths.push(prefix);
            after
        }
        [TokenTree::Group(group), after @ ..] if group.delimiter() == Delimiter::Brace => {
            let items = Vec::from_iter(group.stream());
            for item in items.split(|token| is_punct(token, ',')).filter(|item| !item.is_empty()) {
                expand_path(item, prefix.clone(), paths);
            }
            after
        }
        // A glob, or generic arguments.
        _ => {
            paths.push(prefix);
            tokens
        }
    }
}

/// The tokens after a leading `::`.
fn strip_separator(tokens: &[TokenTree]) -> Option<&[TokenTree]> {
    let (first, rest) = tokens.split_first_chunk::<2>()?;
    first.iter().all(|token| is_punct(token, ':')).then_some(rest)
}

fn is_punct(token: &TokenTree, wanted: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == wanted)
}

fn is_visibility(scope: &proc_macro2::Group) -> bool {
    let text = scope.stream().to_string();
    ["crate", "super", "self"].contains(&&*text) || text.starts_with("in ")
}

/// The checker itself, on small made-up trees.
mod checker {
    use super::*;

    const DOC: &str = "\
## Layers

| Layer | Job |
|---|---|
| `top/` | |
| `middle.rs` | |
| `core/` | |

## Core

| Folder | Owns |
|---|---|
| `high/` | |
| `low/` | |
";

    /// Checks both tables against a tree that matches them, with `file` added or replaced.
    fn problems(file: &str, text: &str) -> Vec<String> {
        let tree = ["lib.rs", "top/mod.rs", "middle.rs", "core/high/mod.rs", "core/low/mod.rs"];
        let others = tree.into_iter().filter(|path| *path != file).map(|path| (path, ""));
        let sources = others.chain([(file, text)]).map(|(path, text)| (path.into(), text.into()));
        let sources = Vec::from_iter(sources);
        let mut problems = check(DOC, "## Layers", &sources, "", Files::AreLayers);
        problems.extend(check(DOC, "## Core", &sources, "core/", Files::BelongToParent));
        problems
    }

    #[test]
    fn an_upward_import_is_found_however_it_is_written() {
        for text in [
            "use crate::top::A;",
            "use super::top::A as B;",
            "use self::super::top::A;",
            "use crate::{core::B, top::{A}};",
            "use {std::io, crate::top::A};",
            "#[cfg(feature = \"off\")] pub use crate::top::A;",
            "fn f() -> Vec<crate::top::A> { Vec::new() }",
            "fn f() { println!(\"{}\", crate::top::A::<u8>()) }",
            "macro_rules! m { () => { $crate::top::A } }",
            "mod tests { use super::super::top::A; }",
            "struct S(pub (crate::top::A, u8));",
        ] {
            let expected = ["middle.rs:2: crate::top::A is in a higher row"];
            assert_eq!(problems("middle.rs", &format!("\n{text}")), expected, "{text}");
        }
        assert_eq!(
            problems("core/low/deep/file.rs", "use super::super::super::high::*;"),
            ["core/low/deep/file.rs:1: crate::core::high is in a higher row"]
        );
    }

    #[test]
    fn a_layer_may_not_import_from_its_parent() {
        for (file, text, path) in [
            ("top/mod.rs", "use crate::Reexported;", "Reexported"),
            ("core/high/mod.rs", "use super::Core;", "core::Core"),
            ("core/high/mod.rs", "use super::*;", "core"),
            ("core/high/mod.rs", "use crate::core::{self as parent};", "core"),
            ("core/high/a.rs", "use crate::core::file::A;", "core::file::A"),
        ] {
            let expected = format!("{file}:1: crate::{path} belongs to the parent module");
            assert_eq!(problems(file, text), [expected]);
        }
    }

    #[test]
    fn other_imports_pass() {
        for (file, text) in [
            ("lib.rs", "pub use crate::top::A;"),
            ("top/a.rs", "use super::*; use crate::{core::high::A, middle::{self, B}};"),
            ("middle.rs", "// crate::top::A\nconst A: &str = \"crate::top::A\";"),
            ("middle.rs", "pub(super) fn f(&self) {} mod tests { use super::*; }"),
            ("core/file.rs", "use super::{Core, high::A, low::B};"),
            ("core/high/mod.rs", "use super::low::A; pub(in crate::core) struct B;"),
        ] {
            assert_eq!(problems(file, text), [""; 0], "{text}");
        }
    }

    #[test]
    fn rows_and_modules_must_match() {
        assert_eq!(problems("extra.rs", ""), ["extra.rs has no row"]);
        assert_eq!(problems("core/extra/mod.rs", ""), ["core/extra/ has no row"]);
        let sources = [("core/low/mod.rs".to_owned(), String::new())];
        let check = |doc| check(doc, "## Core", &sources, "core/", Files::BelongToParent);
        assert_eq!(check(DOC), ["core/high/ has a row, and does not exist"]);
        assert_eq!(check(&DOC.replace("high", "low")), ["core/low/ has two rows"]);
    }

    #[test]
    #[should_panic(expected = "there is no table")]
    fn a_missing_table_fails() {
        check(DOC, "## Absent", &[], "", Files::AreLayers);
    }
}
