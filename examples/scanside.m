function result = scanside(url, job, arrays, varargin)
% SCANSIDE  Runs a job on a scanside service, from MATLAB or Octave. Needs curl.
%
%   shim = scanside('http://localhost:8000', 'shim', struct('b1', b1), 'mode', 'slice');
%   maps = scanside('http://localhost:8000', 't1rho', struct('images', images), 'tsl_ms', [1 10 30 60]);
%
% The fields of ARRAYS are the request's parts, and options follow as pairs. The result has the arrays of
% the mat reply, and its summary as a struct. The key, if one is needed, is read from SCANSIDE_API_KEY.

    mainPart = struct('shim', 'b1', 'pulse', 'b1', 't1rho', 'images');
    folder = tempname();
    mkdir(folder);
    cleanup = onCleanup(@() rmdir_with_files(folder));
    request = fullfile(folder, 'request.mat');
    reply = fullfile(folder, 'reply');
    config = fullfile(folder, 'config');
    save(request, '-v7', '-struct', 'arrays');

    % In a file, nothing passes through a shell, and the key stays out of the process list.
    settings = {'url', [url '/v1/' job]; 'output', reply; 'noproxy', '*'; 'retry', '5'
                'header', ['Authorization: Bearer ' getenv('SCANSIDE_API_KEY')]
                'form', [mainPart.(job) '=@' request]; 'form-string', 'format=mat'};
    for index = 1:2:numel(varargin)
        settings(end + 1, :) = {'form-string', [varargin{index} '=' as_text(varargin{index + 1})]};
    end
    settings(:, 2) = strrep(regexprep(settings(:, 2), '(["\\])', '\\$1'), newline, '\n');
    settings = settings';
    file = fopen(config, 'w');
    fprintf(file, '%s = "%s"\n', settings{:});
    fclose(file);

    [failed, message] = system(['curl --silent --show-error --fail-with-body --config "' config '" 2>&1']);
    if failed
        if isfile(reply)
            message = fileread(reply);
        end
        error('scanside:failed', '%s', message);
    end
    result = load(reply, '-mat');
    result.summary = jsondecode(result.summary);
    % The service passes over variables that it does not know, so a misnamed mask would be dropped.
    used = [{mainPart.(job); 'tsl_ms'; 'affine'}; result.summary.input.parts];
    unused = setdiff(lower(fieldnames(arrays)), used);
    if ~isempty(unused)
        error('scanside:failed', '%s: was not used. Name it as a part, such as mask or vops.', unused{1});
    end
    for index = 1:numel(result.summary.warnings)
        warning('scanside:result', '%s', result.summary.warnings{index});
    end
end

function text = as_text(value)
    if isnumeric(value) || islogical(value)
        text = strtrim(sprintf('%.17g ', value));
    else
        text = char(value);
    end
end

function rmdir_with_files(folder)
    delete(fullfile(folder, '*'));
    rmdir(folder);
end
