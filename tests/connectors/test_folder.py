FLOW = {"sources": {"rows": {"type": "folder", "path": "inbox", "lateness": "0s"}}}


def test_a_half_written_line_waits_and_each_file_is_read_in_its_own_way(live, tmp_path):
    (inbox := tmp_path / "inbox").mkdir()
    (inbox / "1.csv").write_text("time,key,x\n2024-01-01 10:00,a,1.5\n2024-01-01 11:00,a,12")
    run = live(FLOW)
    run.rows("rows", 1)
    with (inbox / "1.csv").open("a") as file:
        file.write("34\n2024-01-01 12:00,a,5")
    run.rows("rows", 2)
    (inbox / "2 z\udce4hler.csv").write_text("Export\nZeit;key;x\n13.01.2024 10:00;a;2,5\n")
    assert run.rows("rows", 4)["x"].to_list() == [1.5, 1234, 5, 2.5]
