//! Splits HTML or XML into tags and text. It builds no tree, and takes any input in one pass.

pub enum Piece<'a> {
    Open(&'a str),
    Close(&'a str),
    Text(&'a str),
    Script { attributes: &'a str, code: &'a str },
}

/// Comments, and elements such as `style` whose content is not shown as markup, are left out.
pub fn pieces(mut rest: &str) -> impl Iterator<Item = Piece<'_>> {
    std::iter::from_fn(move || {
        while !rest.is_empty() {
            let (piece, after) = next_piece(rest);
            rest = after;
            if piece.is_some() {
                return piece;
            }
        }
        None
    })
}

pub fn id(attributes: &str) -> Option<&str> {
    let value = attributes
        .split_ascii_whitespace()
        .find_map(|attribute| attribute.strip_prefix("id="))?;
    value.split(['"', '\'']).find(|part| !part.is_empty())
}

fn next_piece(text: &str) -> (Option<Piece<'_>>, &str) {
    let Some(inside) = text.strip_prefix('<') else {
        let (words, rest) = text.split_at(text.find('<').unwrap_or(text.len()));
        return (Some(Piece::Text(words)), rest);
    };
    if let Some(comment) = inside.strip_prefix("!--") {
        return (None, split(comment, "-->").1);
    }
    if let Some(data) = inside.strip_prefix("![CDATA[") {
        let (words, rest) = split(data, "]]>");
        return (Some(Piece::Text(words)), rest);
    }
    let (tag, rest) = split(inside, ">");
    let (name, attributes) = tag.split_once(char::is_whitespace).unwrap_or((tag, ""));
    if let Some(name) = name.strip_prefix('/') {
        return (Some(Piece::Close(name)), rest);
    }
    if tag.ends_with('/') || tag.starts_with(['!', '?']) {
        return (Some(Piece::Text(" ")), rest);
    }
    if !["script", "style", "textarea", "xmp"]
        .iter()
        .any(|raw| name.eq_ignore_ascii_case(raw))
    {
        return (Some(Piece::Open(name)), rest);
    }
    let closes = |&at: &usize| {
        rest.get(at + 2..at + 2 + name.len())
            .is_some_and(|end| end.eq_ignore_ascii_case(name))
    };
    let (code, rest) = rest.split_at(
        rest.match_indices("</")
            .map(|(at, _)| at)
            .find(closes)
            .unwrap_or(rest.len()),
    );
    (
        name.eq_ignore_ascii_case("script")
            .then_some(Piece::Script { attributes, code }),
        rest,
    )
}

fn split<'a>(text: &'a str, end: &str) -> (&'a str, &'a str) {
    text.split_once(end).unwrap_or((text, ""))
}
