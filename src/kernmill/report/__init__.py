"""What a build reports: report.json, junit.xml, compile_commands.json and the HTML page."""
