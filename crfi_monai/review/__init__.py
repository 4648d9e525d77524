"""`crfi review`: a local web page that views, rates and corrects the cases of a results directory."""
