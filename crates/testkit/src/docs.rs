use pillion_core::{Descriptor, Support};

/// Checks a broker's page against its driver. The tables whose first column is headed `Option` or `Options` must name
/// every option there, and no other; `prefix*` stands for several. An honoured option belongs in the table whose
/// second column is `Default`, with its default.
pub fn assert_options_documented(driver: &Descriptor, page: &str) {
    let rows = option_rows(page);
    let mut problems = Vec::new();
    for option in driver.options {
        let row = rows.iter().find(|row| row.names.iter().any(|name| covers(name, option.name)));
        let problem = match (row.map(|row| row.default), option.support) {
            (None, _) => "is missing",
            (Some(None), Support::Honoured) => "is honoured, but not in the table with defaults",
            (Some(Some(cell)), Support::Honoured) if !states(cell, option.default) => "has another default",
            (Some(Some(_)), Support::NotNeeded) => "has no effect, but is in the table with defaults",
            _ => continue,
        };
        problems.push(format!("{} {problem}", option.name));
    }
    for name in rows.iter().flat_map(|row| &row.names) {
        if !driver.options.iter().any(|option| covers(name, option.name)) {
            problems.push(format!("{name} is no option of the driver"));
        }
    }
    assert!(problems.is_empty(), "the page on {} is out of date: {problems:#?}", driver.types[0]);
}

struct Row<'a> {
    names: Vec<&'a str>,
    /// `None` in a table without defaults.
    default: Option<&'a str>,
}

fn option_rows(page: &str) -> Vec<Row<'_>> {
    let mut rows = Vec::new();
    for table in page.split("\n\n").filter(|block| block.starts_with("| Option |") || block.starts_with("| Options |"))
    {
        let mut lines = table.lines().map(|line| line.split('|').skip(1).map(str::trim).collect::<Vec<_>>());
        let has_defaults = lines.next().is_some_and(|head| head[1] == "Default");
        rows.extend(
            lines.map(|cells| Row { names: code(cells[0]).collect(), default: has_defaults.then(|| cells[1]) }),
        );
    }
    rows
}

fn code(cell: &str) -> impl Iterator<Item = &str> {
    cell.split('`').skip(1).step_by(2)
}

fn covers(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix))
}

/// Where there is no default, the cell may say in words what happens.
fn states(cell: &str, default: &str) -> bool {
    if default.is_empty() { !cell.starts_with('`') } else { code(cell).any(|value| value == default) }
}
