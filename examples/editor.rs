//! An editor that closes every file that it opens, and frees none. It has no snapshot calls:
//!
//! ```text
//! cargo run --example editor
//! cargo run --bin heapsight -- suspects
//! ```

use std::cell::RefCell;
use std::rc::Rc;

heapsight::install!();

struct Document {
    text: String,
    views: RefCell<Vec<Rc<View>>>,
}

struct View {
    /// This should be a `Weak`.
    document: Rc<Document>,
    cursor: usize,
}

fn open(number: usize) -> Rc<View> {
    let text = format!("This is a line of file {number:04}.\n").repeat(100);
    let document = Rc::new(Document { text, views: RefCell::default() });
    let view = Rc::new(View { document: Rc::clone(&document), cursor: number });
    document.views.borrow_mut().push(Rc::clone(&view));
    view
}

fn main() {
    let mut lines = 0;
    for number in 0..2000 {
        let view = open(number);
        lines += view.document.text[view.cursor..].lines().count();
    }
    println!("{lines} lines read");
}
