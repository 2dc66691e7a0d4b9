use std::io;

use crate::runs::Runs;
use crate::sketch::Sketch;

fn with_name(name: &str) -> Runs {
    let mut sketch = Sketch::default();
    let root = sketch.root(name);
    sketch.child(root, "", name, 100);
    let mut snapshot = sketch.finish();
    snapshot.header.label = Some(name.into());
    snapshot.profile.frames[0].function = name.into();
    Runs::of([snapshot])
}

#[test]
fn no_name_steers_a_terminal() {
    let name = "a\x1b[2J\r\u{9b}\u{202e}";
    let runs = with_name(name);
    for command in ["summary", "types", "sites", "hierarchy", "dominators"] {
        for format in ["text", "json", "csv", "markdown"] {
            let text = runs.text(&format!("{command} --format {format}"));
            assert!(text.contains("[2J") && !text.contains(['\x1b', '\r', '\u{9b}', '\u{202e}']));
        }
    }
    assert_eq!(runs.rows("types", "type"), [name]);
}

#[test]
fn csv_has_no_formulas_and_always_has_headings() {
    let runs = with_name("=SUM(1,\"2\")");
    let headings =
        "type,live_blocks,live_bytes,average_bytes,total_blocks,total_bytes,peak_bytes,sites\n";
    let row = r#""'=SUM(1,""2"")",1,100,100,1,100,0,"'=SUM(1,""2"") (src/main.rs:1)""#;
    assert_eq!(runs.text("types --format csv"), format!("{headings}{row}\n"));
    assert_eq!(runs.text("types --format csv --filter nothing"), headings);
}

#[test]
fn markdown_keeps_names_in_their_cells() {
    let text = with_name("<b>|`x`").text("types --format markdown");
    assert!(text.contains(r#" "\<b\>\|\`x\`" "#), "{text}");
    assert!(text.contains(r"| 100 B | 100.0% | 1 | 100 B | `` <b>\|`x` `` |"), "{text}");
}

#[test]
fn a_closed_pipe_is_quiet() {
    let runs = with_name("String");
    for format in ["text", "json", "csv", "markdown"] {
        let (_, writer) = io::pipe().unwrap();
        let mut command = runs.command(&format!("types --format {format}"));
        let output = command.stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
    }
}
